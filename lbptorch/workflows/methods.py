"""The methods that can be asked for by name."""

from collections.abc import Callable

from lbptorch._utils.checks import check_choice
from lbptorch.descriptors.lbp import LBPHistogram
from lbptorch.descriptors.palai import LBPNZ
from lbptorch.learn.backbone import WithBackbone
from lbptorch.learn.classifier import ImageClassifier
from lbptorch.learn.selector import HistogramSelector
from lbptorch.retrieval.knn import KNN
from lbptorch.retrieval.lbpcw import LBPCWIndex

METHODS: dict[str, Callable[[], ImageClassifier]] = {
    "default": ImageClassifier,
    "selected": lambda: ImageClassifier(selector=HistogramSelector(0.25, "greedy")),
    "porebski": lambda: ImageClassifier(LBPHistogram(), KNN(), HistogramSelector()),
    "palai": lambda: ImageClassifier(LBPNZ(normalize=False), KNN(index=LBPCWIndex())),
}


def method_named(name: str, space: str | None = None, backbone: str | None = None) -> ImageClassifier:
    """An unfitted classifier. ``space`` is the colour space of ``"porebski"``; the others have their own.

    ``backbone`` names a timm network, which joins the features of ``"default"``.
    """
    if name == "defects":
        raise ValueError("the method 'defects' makes a detector, not a classifier; only train takes it")
    check_choice("method", name, METHODS)
    model = METHODS[name]()
    if space is not None:
        if name != "porebski":
            raise ValueError(f"only the method 'porebski' takes a colour space; {name!r} has its own")
        model.features = LBPHistogram(space)
    if backbone is not None:
        if name != "default":
            raise ValueError(f"only the default method takes a backbone, not {name!r}")
        return ImageClassifier(WithBackbone(backbone, model.features))
    return model
