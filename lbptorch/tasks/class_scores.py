"""How well a pass over some images was classified."""

import torch
from torch import Tensor
from torch.nn import functional as F
from torchmetrics.functional.classification import multiclass_auroc, multiclass_f1_score, multiclass_recall


def label_scores(predicted: Tensor, labels: Tensor) -> dict[str, Tensor]:
    """Accuracy, the mean recall of the classes that occur, and the mean F1 of those that occur or are predicted."""
    predicted, labels = _judged(predicted, labels)
    numbers = torch.stack([predicted, labels]).unique(return_inverse=True)[1]
    count = max(int(numbers.max()) + 1, 2)
    return {
        "accuracy": (predicted == labels).double().mean(),
        "balanced_accuracy": multiclass_recall(numbers[0], numbers[1], count, "none")[numbers[1].unique()].mean(),
        "f1": multiclass_f1_score(numbers[0], numbers[1], count, "macro"),
    }


def ranking_scores(scores: Tensor, labels: Tensor) -> dict[str, Tensor]:
    """The mean AUROC of each class that occurs against the rest. One class alone has none."""
    scores, labels = _judged(scores, labels)
    present, numbers = labels.unique(return_inverse=True)
    if len(present) < 2:
        return {}
    return {"auroc": multiclass_auroc(scores.double().softmax(1)[:, present], numbers, len(present))}


def with_every_class(scores: Tensor, labels: Tensor) -> Tensor:
    """A head that was fitted without the last classes has no columns for them."""
    missing = int(class_numbers(labels).max()) + 1 - scores.shape[1]
    return F.pad(scores, (0, max(missing, 0)), value=-torch.inf)


def class_numbers(labels: Tensor) -> Tensor:
    """Of mixed targets, as MixUp makes them, the largest part."""
    return labels.argmax(1) if labels.ndim == 2 else labels.long()


def _judged(answers: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    """Without the rows of a negative label, which is how a loss is told to ignore them."""
    labels = class_numbers(labels)
    return answers[labels >= 0], labels[labels >= 0]
