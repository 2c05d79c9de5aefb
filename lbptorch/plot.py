"""Pictures. Each function returns a matplotlib ``Figure``: show it in a notebook, or call ``savefig``."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure
from torch import Tensor

from lbptorch._utils.paths import PathLike
from lbptorch.color.convert import to_shares
from lbptorch.data.images import read_image
from lbptorch.descriptors.base import Descriptor
from lbptorch.descriptors.lbp import LBP
from lbptorch.functional.color import convert_color
from lbptorch.learn.selector import HistogramSelector
from lbptorch.retrieval.lbpcw import PLANE_NAMES

_MOST_NAMED_CLASSES, _MOST_BARS, _THUMBNAIL = 80, 30, 256


def code_maps(image: Tensor, layer: LBP | None = None) -> Figure:
    """The code map of each pair, for one (3, H, W) image; by default the nine of RGB."""
    layer = LBP(pairs="all") if layer is None else layer
    maps = layer(image).cpu()
    figure, panels = _panels(len(maps), 3, (3, 3 * min(maps.shape[1] / maps.shape[2], 2) + 0.3))
    for panel, codes, name in zip(panels, maps, layer.names, strict=True):
        _show(panel, codes, name, cmap="gray", vmin=0, vmax=max(int(maps.max()), 1), interpolation="nearest")
    return figure


def histograms(image: Tensor, descriptor: Descriptor) -> Figure:
    """Each histogram of one (3, H, W) image, on a square-root scale."""
    rows = descriptor(image).detach().cpu().float()
    figure, panels = _panels(len(rows), 3 if len(rows) <= 27 else 9, (3, 1.7))
    for panel, row, name in zip(panels, rows, descriptor.names, strict=True):
        panel.stairs(row, fill=True)
        panel.set_yscale("function", functions=(lambda y: abs(y) ** 0.5, lambda y: y**2))
        panel.set_ylim(bottom=0)
        panel.locator_params(axis="y", nbins=3)
        panel.set_title(name, fontsize=9)
    return figure


def lab_sides(image: Tensor) -> Figure:
    """One (3, H, W) image beside the four planes that LBPNZ describes."""
    planes = convert_color(image, "lab_sides").cpu().float()
    figure, panels = _panels(5, 5, (2.6, 2.6 * min(image.shape[1] / image.shape[2], 2) + 0.4))
    _show(panels[0], _pixels(image), "image")
    for panel, plane, name in zip(panels[1:], planes, PLANE_NAMES, strict=True):
        shades = LinearSegmentedColormap.from_list(name, ["black", name])
        _show(panel, plane, name, cmap=shades, vmin=0, vmax=max(float(plane.max()), 1))
    return figure


def selection(selector: HistogramSelector, names: Sequence[str]) -> Figure:
    """The scores of the best-ranked histograms, with the kept ones in colour, and the selection curve."""
    ranking, kept = selector.ranking[:_MOST_BARS].tolist(), len(selector.kept)
    figure, (bars, curve) = _panels(2, 2, (5, max(3.5, 0.2 * len(ranking) + 0.8)))
    colours = ["C0" if place < kept else "0.7" for place in range(len(ranking))]
    bars.barh([names[index] for index in ranking], selector.scores[ranking].cpu(), color=colours)
    bars.set(xlabel="score", title="ranking", ylim=(len(ranking) - 0.4, -0.6))
    curve.plot(range(1, len(selector.curve) + 1), selector.curve.cpu(), marker=".")
    curve.axvline(kept, color="0.5", linestyle=":")
    curve.set(xlabel="histograms kept", ylabel="leave-one-out accuracy, nearest neighbour", title="selection curve")
    return figure


def confusion_matrix(counts: Tensor, classes: Sequence[str]) -> Figure:
    """True classes as rows, each shaded by its shares."""
    counts, side = counts.cpu(), min(3.5 + 0.25 * len(classes), 12)
    figure, (panel,) = _panels(1, 1, (side + 1, side))
    picture = panel.imshow(counts / counts.sum(1, keepdim=True).clamp(min=1), cmap="Blues", vmin=0, vmax=1)
    figure.colorbar(picture, shrink=0.7, label="share of the true class")
    panel.set(xlabel="predicted or retrieved", ylabel="true class")
    if len(classes) <= _MOST_NAMED_CLASSES:
        text = {"parse_math": False, "fontsize": 9 if len(classes) <= 30 else 7}
        panel.set_xticks(range(len(classes)), list(map(_printable, classes)), rotation=90, **text)
        panel.set_yticks(range(len(classes)), list(map(_printable, classes)), **text)
    for row, column in counts.nonzero().tolist() if len(classes) <= 20 else ():
        colour = "white" if 2 * counts[row, column] > counts[row].sum() else "black"
        panel.text(column, row, int(counts[row, column]), ha="center", va="center", color=colour, fontsize=8)
    return figure


def pr_curves(results: Mapping[str, Mapping[str, Tensor]]) -> Figure:
    """Precision against recall, for named results of :class:`RetrievalMetrics`."""
    lines = {name: (one["recall_curve"].tolist(), one["precision_curve"].tolist()) for name, one in results.items()}
    return curves("PR curve", "recall", "precision", lines)


def curves(title: str, x_label: str, y_label: str, lines: Mapping[str, Sequence[Sequence[float]]]) -> Figure:
    """Named (x, y) lines."""
    figure, (panel,) = _panels(1, 1, (5.5, 4))
    drawn = [panel.plot(x, y)[0] for x, y in lines.values()]
    for text in panel.legend(drawn, list(map(_printable, lines))).get_texts():
        text.set_parse_math(False)
    panel.set(title=title, xlabel=x_label, ylabel=y_label)
    panel.grid(alpha=0.3)
    return figure


def contact_sheet(query: Tensor | PathLike, hits: Sequence[Tensor | PathLike], captions: Sequence[str] = ()) -> Figure:
    """A query and its hits, as (3, H, W) images or files."""
    figure, panels = _panels(len(hits) + 1, 6, (2.2, 2.2))
    titles = ["query", *(f"{rank + 1}  {captions[rank] if captions else ''}" for rank in range(len(hits)))]
    for panel, image, title in zip(panels, [query, *hits], titles, strict=True):
        pixels = image if isinstance(image, Tensor) else read_image(image)
        every = math.ceil(max(pixels.shape[1:]) / (2 * _THUMBNAIL))
        _show(panel, _pixels(pixels[:, ::every, ::every]), title)
    return figure


def _panels(count: int, most_columns: int, size: tuple[float, float]) -> tuple[Figure, list[Any]]:
    columns = min(count, most_columns)
    rows = math.ceil(count / columns)
    figure = Figure((columns * size[0], rows * size[1]), layout="constrained")
    return figure, [figure.add_subplot(rows, columns, place + 1) for place in range(count)]


def _show(panel: Any, pixels: Tensor, title: str, **style: Any) -> None:
    panel.imshow(pixels, **style)
    panel.set_title(_printable(title), fontsize=9, parse_math=False)
    panel.set_axis_off()


def _printable(text: str) -> str:
    """A folder's name need not be UTF-8, and may hold control characters."""
    return "".join(sign if sign.isprintable() else "?" for sign in text)


def _pixels(image: Tensor) -> Tensor:
    return torch.permute(to_shares(image.detach().cpu(), None).clamp(0, 1), (1, 2, 0))
