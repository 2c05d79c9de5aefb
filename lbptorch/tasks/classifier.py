"""Classification under Lightning."""

from functools import partial
from typing import Any, Literal

import torch
from lightning.pytorch.utilities.types import LRSchedulerConfigType, OptimizerLRScheduler
from torch import Tensor, nn
from torch.nn import functional as F
from torch.optim.lr_scheduler import ChainedScheduler, CosineAnnealingLR, ReduceLROnPlateau

from lbptorch._utils.checks import check_choice
from lbptorch._utils.paths import PathLike, local_path
from lbptorch.descriptors.base import Descriptor
from lbptorch.engine.inputs import Images
from lbptorch.functional.labels import sample_rows
from lbptorch.learn.backbone import Backbone, WithBackbone
from lbptorch.learn.classifier import ImageClassifier
from lbptorch.learn.selector import HistogramSelector
from lbptorch.tasks import optimization
from lbptorch.tasks.base import Task, explaining
from lbptorch.tasks.batches import unpacked
from lbptorch.tasks.class_scores import class_numbers, label_scores, ranking_scores, with_every_class
from lbptorch.tasks.distributed import gather_in_order
from lbptorch.tasks.optimization import MakeOptimizer, MakeScheduler

_LOSSES = {"cross_entropy": F.cross_entropy, "hinge": F.multi_margin_loss}

_ROWS_FOR_TRAINING_SCORES = 2048


class Classifier(Task):
    """A LightningModule that classifies images with any features and any head.

    A head that has ``fit``, as every :class:`Head` does, is fitted in closed form after one pass over the training
    images, and then the Trainer stops. Any other module gets the features flattened, and is trained with them by
    gradient. A batch is (images, labels), or a dict with keys such as ``"image"`` and ``"label"``.

    It logs ``loss``, ``accuracy``, ``balanced_accuracy`` and ``f1`` with the prefixes ``train_``, ``val_`` and
    ``test_``, and also ``val_auroc``, ``test_auroc`` and any learnt ``temperature``.

    Args:
        features: The module that describes the images; by default :func:`color_texture`.
        head: The module that turns features into class scores; by default :class:`KernelRidge`.
        selector: Chooses which histograms are kept. It needs a head that is fitted in closed form.
        loss: ``"cross_entropy"``, ``"hinge"``, or a module that takes (N, classes) scores and the labels.
        learning_rate: That of the default optimiser, which is AdamW.
        optimizer: A function from the parameters to an optimiser, such as ``partial(torch.optim.SGD, lr=0.1)``. Learnt
            temperatures come in a group of their own, without weight decay.
        scheduler: A function from the optimiser to a scheduler. Without this and ``optimizer``, the rate falls to zero
            along a cosine. A ``ReduceLROnPlateau`` watches its ``monitor``, or else ``val_loss``.
        scheduler_interval: Whether ``scheduler`` steps after each ``"epoch"`` or after each ``"step"``.
        predicts: What ``Trainer.predict`` gives: ``"classes"`` as (N,) numbers, ``"scores"`` as (N, classes), or their
            softmax, ``"probabilities"``.

    Attributes:
        model: The :class:`ImageClassifier` that the parts make. It works without Lightning, and :func:`save` takes it.

    See Also:
        :func:`train` does a closed-form fit without Lightning.

    Example:
        >>> import lbptorch
        >>> from lightning import Trainer
        >>> task = lbptorch.Classifier(lbptorch.LBPHistogram("gray"), lbptorch.KNN())
        >>> trainer = Trainer(devices=1, max_epochs=1, enable_progress_bar=False, enable_model_summary=False)
        >>> trainer.fit(task, lbptorch.FolderDataModule("photos"))
        >>> task.classes[task.model.predict(lbptorch.read_image("photos/brick/0.png"))]
        'brick'
    """

    dispensable = "optimizer", "scheduler"

    def __init__(
        self,
        features: nn.Module | None = None,
        head: nn.Module | None = None,
        selector: HistogramSelector | None = None,
        loss: Literal["cross_entropy", "hinge"] | nn.Module = "cross_entropy",
        learning_rate: float = 1e-3,
        *,
        optimizer: MakeOptimizer | None = None,
        scheduler: MakeScheduler | None = None,
        scheduler_interval: str = "epoch",
        predicts: str = "classes",
    ) -> None:
        takes_lists = features is None or isinstance(features, (Descriptor, Backbone, WithBackbone))
        model = ImageClassifier(features, head, selector, batched=not takes_lists)
        super().__init__(model.closed_form)
        if isinstance(loss, type):
            raise TypeError(f"expected a loss module and got its class; write {loss.__name__}()")
        if not callable(loss):
            check_choice("loss", loss, _LOSSES)
        check_choice("scheduler_interval", scheduler_interval, ("epoch", "step"))
        check_choice("predicts", predicts, ("classes", "scores", "probabilities"))
        if selector is not None and not self.closed_form:
            raise ValueError("a selector needs a head with fit(x, y)")
        if predicts == "probabilities" and self.closed_form and not model.is_calibrated:
            raise ValueError(f"{type(model.head).__name__} gives no probabilities; use predicts='scores'")
        for name, maker in ("optimizer", optimizer), ("scheduler", scheduler):
            if maker is not None and not callable(maker):
                raise TypeError(f"{name} must be a function that makes one, such as partial({type(maker).__name__}, …)")
        self.model, self.loss, self.learning_rate, self.predicts = model, loss, learning_rate, predicts
        self.optimizer, self.scheduler, self.scheduler_interval = optimizer, scheduler, scheduler_interval
        self._answers: dict[int | str, list[list[Tensor]]] = {}  # of each loader that is scored, and of "train"
        self._schedule_start: optimization.ScheduleStart | None = None
        self.note_hyperparameters()

    @classmethod
    def load_model(cls, path: PathLike) -> ImageClassifier:
        """Take the classifier out of a checkpoint, whatever loss it was trained with.

        Args:
            path: The path of a local ``.ckpt`` file.

        Returns:
            The ``model``, on the CPU and in eval mode.
        """
        return cls.load_from_checkpoint(local_path(path), "cpu", loss="cross_entropy").model.eval()

    def parts(self) -> dict[str, Any]:
        modules = {"features": self.model.features, "head": self.model.head, "selector": self.model.selector}
        own = "loss", "learning_rate", "optimizer", "scheduler", "scheduler_interval", "predicts"
        return modules | {name: getattr(self, name) for name in own}

    @property
    def _preparer(self) -> ImageClassifier:
        return self.model

    @property
    def classes(self) -> list[str] | None:
        """The name of each class number, once a DataModule has told them in a fit, and otherwise None."""
        return self.model.classes

    @classes.setter
    def classes(self, names: list[str] | None) -> None:
        self.model.classes = names

    @property
    def is_fitted(self) -> bool:
        return getattr(self.model.head, "is_fitted", True)

    @property
    def jitters(self) -> bool:
        return self.model.jitters

    def fit_features(
        self, x: Tensor, y: Any = None, groups: Tensor | None = None, changes: Tensor | None = None
    ) -> None:
        self.model.fit_features(x, y, groups, changes)
        rows = sample_rows(len(x), _ROWS_FOR_TRAINING_SCORES, x.device)
        scores = self.model.head_scores(x[rows] if self.model.selector is None else self.model.selector(x[rows]))
        found = {"loss": self._loss_of(scores, y[rows])} | label_scores(scores.argmax(1).cpu(), y[rows].cpu())
        self.log_scores("train", found)

    def forward(self, images: Images) -> Tensor:
        """Score images as a loader gives them, which is after any transforms.

        Args:
            images: A batch (N, C, H, W), or a list of (C, H, W) if the features take lists.

        Returns:
            The scores as (N, classes), where larger is likelier.
        """
        with explaining(self.model.features, images):
            return self.model.scores(self.at_depth(images))

    def training_step(self, batch: Any, batch_idx: int) -> Tensor | None:
        if self.closed_form:
            return super().training_step(batch, batch_idx)
        batch = unpacked(batch)
        scores, labels = self(batch.images), batch.required_labels()
        loss = self._loss_of(scores, labels)
        self.log("train_loss", loss, prog_bar=True, batch_size=len(labels))
        self.log("train_loss_epoch", loss, on_step=False, on_epoch=True, sync_dist=True, batch_size=len(labels))
        places, count = self._training_places.next(len(labels))
        self._answers.setdefault("train", []).append([places, scores.argmax(1)[:count], class_numbers(labels)[:count]])
        return loss

    def on_train_epoch_end(self) -> None:
        if answers := self._answers.pop("train", None):
            self.log_scores("train", label_scores(*gather_in_order(answers)))
        learnt = optimization.temperatures(self.model)
        for layer, logarithm in learnt.items():
            self.log("temperature" + f"/{layer}" * (len(learnt) > 1), logarithm.detach().exp(), sync_dist=True)

    def configure_optimizers(self) -> OptimizerLRScheduler:
        self._schedule_start = None
        if self.closed_form:
            return super().configure_optimizers()
        make = self.optimizer or partial(torch.optim.AdamW, lr=self.learning_rate)
        optimizer = optimization.sparing_temperatures(make, self)
        if self.scheduler:
            scheduler, interval = self.scheduler(optimizer), self.scheduler_interval
        elif not self.optimizer and 0 < (steps := self.trainer.estimated_stepping_batches) < torch.inf:
            scheduler, interval = CosineAnnealingLR(optimizer, int(steps)), "step"
        else:
            scheduler = None
        self.note_hyperparameters(
            optimizer={"type": type(optimizer).__name__} | optimizer.defaults,
            scheduler=scheduler and type(scheduler).__name__,
            learning_rate=optimizer.defaults.get("lr"),
        )
        if scheduler is None:
            return optimizer
        config: LRSchedulerConfigType = {"scheduler": scheduler, "interval": interval}
        if isinstance(scheduler, ReduceLROnPlateau):
            config["monitor"] = getattr(scheduler, "monitor", "val_loss")
        elif not isinstance(scheduler, ChainedScheduler):  # which does not count its steps
            self._schedule_start = optimization.ScheduleStart(scheduler)
        return {"optimizer": optimizer, "lr_scheduler": config}

    def on_train_start(self) -> None:
        self._answers = {}
        if self._schedule_start is not None and self.trainer.ckpt_path is not None:
            self._schedule_start.catch_up()

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_load_checkpoint(checkpoint)
        if isinstance(self.loss, str):  # the class weights of another loss are no part of the model
            state = checkpoint.get("state_dict", {})
            for name in [name for name in state if name.startswith("loss.")]:
                del state[name]

    def start_scoring(self) -> None:
        self._answers = {key: answers for key, answers in self._answers.items() if key == "train"}

    def score_batch(self, images: Images, labels: Tensor, places: Tensor, loader: int) -> None:
        scores = self(images)[: len(places)].float().cpu()
        self._answers.setdefault(loader, []).append([places, scores, labels[: len(places)].cpu()])

    def scores(self, loader: int) -> dict[str, Tensor]:
        scores, labels = gather_in_order(self._answers.pop(loader))
        scores = with_every_class(scores, labels)
        loss = self._loss_of(scores.to(self.device), labels.to(self.device))
        return {"loss": loss} | label_scores(scores.argmax(1), labels) | ranking_scores(scores, labels)

    def predict_step(self, batch: Any, batch_idx: int = 0, dataloader_idx: int = 0) -> Tensor:
        scores = self(unpacked(batch).images)
        if self.predicts == "classes":
            return scores.argmax(-1)
        return scores if self.predicts == "scores" else scores.softmax(-1)

    def _loss_of(self, scores: Tensor, labels: Tensor) -> Tensor:
        loss: Any = _LOSSES[self.loss] if isinstance(self.loss, str) else self.loss
        return loss(scores, labels if labels.is_floating_point() else labels.long())
