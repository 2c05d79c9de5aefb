"""Retrieval under Lightning."""

from typing import Any

from torch import Tensor, nn

from lbptorch.descriptors.recipe import color_texture, suits_jitter
from lbptorch.engine.inputs import Images
from lbptorch.functional.distance import Neighbours
from lbptorch.learn.reading import Reading
from lbptorch.retrieval.compact import CompactIndex
from lbptorch.retrieval.index import Index
from lbptorch.retrieval.metrics import RetrievalMetrics, headline
from lbptorch.tasks.base import Task
from lbptorch.tasks.batches import unpacked


class Retriever(Task):
    """A LightningModule that builds a search index of the training images, and scores it with held-out queries.

    The index is fitted after one pass over the training images, and then the Trainer stops. Validation and test images
    are the queries, and a hit is right if it has the query's class. A batch is (images, labels), or a dict with keys
    such as ``"image"`` and ``"label"``. ``Trainer.predict`` gives the hits of each query.

    It logs ``precision_at_<k>``, ``recall_at_<k>``, ``f1_at_<k>``, ``arr`` and ``map``, with the prefixes ``val_`` and
    ``test_``.

    Args:
        features: The module that describes the images; by default :func:`color_texture`.
        index: The index to fit; by default a :class:`CompactIndex`.
        k: The number of hits for each query.
        depth: The number of hits that the average retrieval rate and the mean average precision look at.

    Attributes:
        results: Everything that :class:`RetrievalMetrics` computed for the last loader that was scored.

    Example:
        >>> import torch
        >>> import lbptorch
        >>> from lightning import Trainer
        >>> task = lbptorch.Retriever(lbptorch.LBPHistogram("gray"), lbptorch.Index("chi2"), k=3)
        >>> trainer = Trainer(devices=1, max_epochs=1, enable_progress_bar=False, enable_model_summary=False)
        >>> trainer.fit(task, lbptorch.FolderDataModule("photos"))
        >>> task([lbptorch.read_image("query.jpg")]).indices.shape
        torch.Size([1, 3])
    """

    def __init__(
        self, features: nn.Module | None = None, index: Index | None = None, k: int = 10, depth: int = 1000
    ) -> None:
        super().__init__(closed_form=True)
        self.features = color_texture() if features is None else features
        self.index = CompactIndex() if index is None else index
        self.k, self.depth, self.reading, self.resizing = k, depth, Reading(), ()
        self.results: dict[str, Tensor] = {}
        self._metrics: dict[int, RetrievalMetrics] = {}  # of each loader; sized by the gallery, so no submodules
        self.note_hyperparameters()

    def parts(self) -> dict[str, Any]:
        return {"features": self.features, "index": self.index, "k": self.k, "depth": self.depth}

    @property
    def is_fitted(self) -> bool:
        return self.index.is_fitted

    @property
    def jitters(self) -> bool:
        return type(self.index) is CompactIndex and suits_jitter(self.features)

    def fit_features(
        self, x: Tensor, y: Any = None, groups: Tensor | None = None, changes: Tensor | None = None
    ) -> None:
        self.index.fit(x, y, groups, **{} if changes is None else {"changes": changes})

    def forward(self, images: Images) -> Neighbours:
        """Search the fitted index.

        Args:
            images: The queries, as a batch (N, C, H, W) or a list of (C, H, W).

        Returns:
            A named tuple of ``distances`` and ``indices``, each (N, k) with the best first. The indices number the
            training images in their dataset's order.
        """
        return self.index.search(self.features(self.at_depth(images)), self.k)

    def start_scoring(self) -> None:
        self._metrics = {}

    def score_batch(self, images: Images, labels: Tensor, places: Tensor, loader: int) -> None:
        self.index.check_fitted()
        if loader not in self._metrics:
            classes = max(len(self.classes or ()), int(self.index.labels.max()) + 1)
            depth = min(max(self.depth, self.k), len(self.index.gallery))
            self._metrics[loader] = RetrievalMetrics(classes, self.k, depth).to(self.device)
        queries = self.features(self.at_depth(images))
        self._metrics[loader].search(self.index, queries[: len(places)], labels[: len(places)])

    def scores(self, loader: int) -> dict[str, Tensor]:
        self.results = self._metrics.pop(loader).compute()
        return headline(self.results, self.k)

    def predict_step(self, batch: Any, batch_idx: int = 0, dataloader_idx: int = 0) -> Neighbours:
        return self(unpacked(batch).images)
