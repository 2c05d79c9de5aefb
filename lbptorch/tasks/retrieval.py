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
    """The training images become the gallery, and validation and test images are held-out queries.

    It logs precision, recall and F1 at ``k``, and ARR and mAP over the first ``depth`` hits. ``results`` keeps
    all :class:`RetrievalMetrics` of the last run, and ``predict`` gives each query's k hits.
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
