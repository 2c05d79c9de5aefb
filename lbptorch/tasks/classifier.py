"""Classification under Lightning."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torchmetrics import MeanMetric

from lbptorch._utils.checks import check_choice
from lbptorch.engine.inputs import Images
from lbptorch.learn.classifier import ImageClassifier
from lbptorch.learn.selector import HistogramSelector
from lbptorch.tasks.base import Task, explaining, images_of

_LOSSES = {"cross_entropy": F.cross_entropy, "hinge": F.multi_margin_loss}


class Classifier(Task):
    """Any features and any head; the defaults are those of :class:`ImageClassifier`, which ``model`` is.

    A head with ``fit`` is fitted after one pass over the training images. Any other head gets the features
    flattened, and is trained with them by AdamW under the ``"cross_entropy"`` or ``"hinge"`` loss.
    It logs ``val_accuracy`` and ``test_accuracy``, and ``predict`` gives class numbers.
    """

    def __init__(
        self,
        features: nn.Module | None = None,
        head: nn.Module | None = None,
        selector: HistogramSelector | None = None,
        loss: str = "cross_entropy",
        learning_rate: float = 1e-3,
    ) -> None:
        model = ImageClassifier(features, head, selector)
        super().__init__(closed_form=hasattr(model.head, "fit"))
        check_choice("loss", loss, _LOSSES)
        if selector is not None and not self.closed_form:
            raise ValueError("a selector needs a head with fit(x, y)")
        self.model, self.loss, self.learning_rate = model, loss, learning_rate
        self.accuracy = MeanMetric()

    def parts(self) -> dict[str, Any]:
        modules = {"features": self.model.features, "head": self.model.head, "selector": self.model.selector}
        return modules | {"loss": self.loss, "learning_rate": self.learning_rate}

    @property
    def preparer(self) -> ImageClassifier:
        return self.model

    @property
    def classes(self) -> list[str] | None:
        return self.model.classes

    @classes.setter
    def classes(self, names: list[str] | None) -> None:
        self.model.classes = names

    @property
    def is_fitted(self) -> bool:
        return getattr(self.model.head, "is_fitted", True)

    def fit_features(self, x: Tensor, y: Any = None, groups: Tensor | None = None) -> None:
        self.model.fit_features(x, y, groups)

    def forward(self, images: Images) -> Tensor:
        with explaining(self.model.features, images):
            return self.model.scores(self.at_depth(images))

    def training_step(self, batch: Any, batch_idx: int) -> Tensor | None:
        if self.closed_form:
            return super().training_step(batch, batch_idx)
        loss = _LOSSES[self.loss](self(batch[0]), batch[1])  # type: ignore[operator]
        self.log("train_loss", loss, prog_bar=True, batch_size=len(batch[1]))
        return loss

    def configure_optimizers(self) -> Any:
        if self.closed_form:
            return super().configure_optimizers()
        optimizer = torch.optim.AdamW(self.parameters(), self.learning_rate)
        steps = self.trainer.estimated_stepping_batches
        if not 0 < steps < torch.inf:
            return optimizer
        schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, int(steps))
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": schedule, "interval": "step"}}

    def score_batch(self, images: Images, labels: Tensor, count: int) -> None:
        self.accuracy.update((self(images).argmax(1) == labels)[:count].float())

    def scores(self) -> dict[str, Tensor]:
        accuracy = self.accuracy.compute()
        self.accuracy.reset()
        return {"accuracy": accuracy}

    def predict_step(self, batch: Any) -> Tensor:
        return self(images_of(batch)).argmax(-1)
