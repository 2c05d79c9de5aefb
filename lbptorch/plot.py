"""Pictures of codes, histograms and results.

Each function that draws returns a matplotlib ``Figure``, and opens no window. Show it in a notebook, or call its
``savefig``. Images are uint8, uint16, or floats in [0, 1].
"""

import math
from collections.abc import Mapping, Sequence
from pathlib import PurePath
from typing import Any

import torch
from matplotlib import colormaps
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from torch import Tensor
from torch.nn import functional as F

from lbptorch._utils.paths import PathLike
from lbptorch.color.convert import to_shares
from lbptorch.data.images import read_image
from lbptorch.descriptors.base import Descriptor
from lbptorch.descriptors.lbp import LBP
from lbptorch.functional.color import convert_color
from lbptorch.learn.class_maps import Side, sliding
from lbptorch.learn.selector import HistogramSelector
from lbptorch.retrieval.lbpcw import PLANE_NAMES

_MOST_NAMED_CLASSES, _MOST_BARS, _THUMBNAIL, _LARGEST_PICTURE, _LONGEST_NAME = 80, 30, 256, 1024, 26
_SMALL_TEXT = {"fontsize": 8, "parse_math": False}
# Strong ones first, and no greys.
_CLASS_COLOURS = [colormaps["tab20"](n)[:3] for n in (*range(0, 20, 2), *range(1, 20, 2)) if n not in (14, 15)]


def code_maps(image: Tensor, layer: LBP | None = None) -> Figure:
    """Draw the LBP codes of an image as grey pictures, one for each pair of planes.

    Args:
        image: One (3, H, W) RGB image.
        layer: The layer that computes the codes. By default it has the nine pairs of RGB, or one for a grey image.

    Returns:
        The figure.

    Example:
        >>> import lbptorch
        >>> from lbptorch import plot
        >>> figure = plot.code_maps(lbptorch.read_image("query.jpg"), lbptorch.LBP("hsv"))
        >>> [panel.get_title() for panel in figure.axes]
        ['H,H', 'S,S', 'V,V']
    """
    layer = (LBP("gray") if is_grey(image) else LBP(pairs="all")) if layer is None else layer
    maps = layer(image).detach().cpu()
    figure, panels = _panels(len(maps), 3, (3, 3 * min(maps.shape[1] / maps.shape[2], 2) + 0.3))
    for panel, codes, name in zip(panels, maps, layer.names, strict=True):
        _show(panel, codes, name, cmap="gray", vmin=0, vmax=max(int(maps.max()), 1), interpolation="nearest")
    return figure


def histograms(image: Tensor, descriptor: Descriptor) -> Figure:
    """Draw each histogram of an image, on a square-root scale so that rare codes show.

    Args:
        image: One (3, H, W) RGB image.
        descriptor: The descriptor that computes and names the histograms.

    Returns:
        The figure, with a panel for each histogram.

    Example:
        >>> import lbptorch
        >>> from lbptorch import plot
        >>> figure = plot.histograms(lbptorch.read_image("query.jpg"), lbptorch.ColorHistogram("rgb"))
        >>> [panel.get_title() for panel in figure.axes]
        ['R', 'G', 'B']
    """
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
    """Draw an image beside the four planes that :class:`LBPNZ` describes: how green, red, blue and yellow it is.

    Args:
        image: One (3, H, W) RGB image.

    Returns:
        The figure.

    Example:
        >>> import lbptorch
        >>> from lbptorch import plot
        >>> [panel.get_title() for panel in plot.lab_sides(lbptorch.read_image("query.jpg")).axes]
        ['image', 'green', 'red', 'blue', 'yellow']
    """
    planes = convert_color(image, "lab_sides").cpu().float()
    figure, panels = _panels(5, 5, (2.6, 2.6 * min(image.shape[1] / image.shape[2], 2) + 0.4))
    _show(panels[0], _pixels(image), "image")
    for panel, plane, name in zip(panels[1:], planes, PLANE_NAMES, strict=True):
        shades = LinearSegmentedColormap.from_list(name, ["black", name])
        _show(panel, plane, name, cmap=shades, vmin=0, vmax=max(float(plane.max()), 1))
    return figure


def selection(selector: HistogramSelector, names: Sequence[str]) -> Figure:
    """Draw what a selector found: the scores of the best histograms, and the accuracy as more of them are kept.

    Args:
        selector: A fitted selector. Its 30 best histograms are shown, with the kept ones in colour.
        names: The names of all the histograms that it was fitted on, such as a descriptor's ``names``.

    Returns:
        The figure.

    Example:
        >>> import torch
        >>> import lbptorch
        >>> from lbptorch import plot
        >>> selector = lbptorch.HistogramSelector().fit(torch.rand(6, 2, 4), [0, 0, 0, 1, 1, 1])
        >>> [panel.get_title() for panel in plot.selection(selector, ["first", "second"]).axes]
        ['ranking', 'selection curve']
    """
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
    """Draw a confusion matrix, with each cell shaded by its share of the true class.

    Args:
        counts: The (classes, classes) numbers of images, by true class (rows) and predicted class (columns), such as
            the ``confusion`` of :func:`train`. They are written in the cells for up to 20 classes.
        classes: The names of the classes, which are shown for up to 80.

    Returns:
        The figure.

    Example:
        >>> import torch
        >>> from lbptorch import plot
        >>> plot.confusion_matrix(torch.tensor([[9, 1], [2, 8]]), ["oak", "pine"]).savefig("confusion.png")
    """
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
    """Draw precision against recall, with one line for each search method.

    Args:
        results: For the name of each line, what :class:`RetrievalMetrics`, :func:`evaluate_retrieval` or
            :func:`evaluate_store` gave.

    Returns:
        The figure.

    Example:
        >>> import torch
        >>> import lbptorch
        >>> from lbptorch import plot
        >>> index = lbptorch.Index("l1").fit(torch.rand(6, 2, 4), [0, 0, 0, 1, 1, 1])
        >>> figure = plot.pr_curves({"l1": lbptorch.evaluate_retrieval(index, k=2)})
        >>> len(figure.axes[0].lines)
        1
    """
    lines = {name: (one["recall_curve"].tolist(), one["precision_curve"].tolist()) for name, one in results.items()}
    return curves("PR curve", "recall", "precision", lines)


def curves(title: str, x_label: str, y_label: str, lines: Mapping[str, Sequence[Sequence[float]]]) -> Figure:
    """Draw named lines in one panel, with a legend.

    Args:
        title: The text above the panel.
        x_label: The name of the horizontal axis.
        y_label: The name of the vertical axis.
        lines: For the name of each line, its x values and its y values.

    Returns:
        The figure.

    Example:
        >>> from lbptorch import plot
        >>> figure = plot.curves("Noise", "levels", "accuracy", {"LBP": ([0, 2, 4], [0.9, 0.8, 0.6])})
        >>> figure.axes[0].get_title()
        'Noise'
    """
    figure, (panel,) = _panels(1, 1, (5.5, 4))
    drawn = [panel.plot(x, y)[0] for x, y in lines.values()]
    for text in panel.legend(drawn, list(map(_printable, lines))).get_texts():
        text.set_parse_math(False)
    panel.set(title=title, xlabel=x_label, ylabel=y_label)
    panel.grid(alpha=0.3)
    return figure


def contact_sheet(
    query: Tensor | PathLike,
    hits: Sequence[Tensor | PathLike],
    captions: Sequence[str] = (),
    distances: Sequence[float] | Tensor = (),
    names: Sequence[str] = (),
) -> Figure:
    """Draw a query beside the images that a search found for it.

    Args:
        query: A (3, H, W) image, or the path of its file.
        hits: The same for each hit, with the best first.
        captions: A text above each hit, such as its class.
        distances: The distance of each hit, which is written below it.
        names: A name below the query and then below each hit. By default a file shows its own.

    Returns:
        The figure.

    Example:
        >>> from lbptorch import plot
        >>> figure = plot.contact_sheet("photos/brick/0.png", ["photos/brick/1.png"], ["brick"], [0.12])
        >>> [panel.get_title() for panel in figure.axes]
        ['query', '1  brick']
    """
    images = [query, *hits]
    figure, panels = _panels(len(images), 6, (2.2, 2.95))
    names = names or ["" if isinstance(image, Tensor) else str(image) for image in images]
    for rank, (panel, image, name) in enumerate(zip(panels, images, names, strict=True)):
        pixels = image if isinstance(image, Tensor) else read_image(image)
        every = math.ceil(max(pixels.shape[1:]) / (2 * _THUMBNAIL))
        title = f"{rank}  {_short_name(str(captions[rank - 1])) if captions else ''}" if rank else "query"
        _show(panel, _pixels(pixels[:, ::every, ::every]), title)
        lines = [_printable(_short_name(PurePath(name).name))] * bool(name)
        lines += [f"distance {float(distances[rank - 1]):.3g}"] if rank and len(distances) else []
        panel.text(0.5, -0.03, "\n".join(lines), ha="center", va="top", transform=panel.transAxes, **_SMALL_TEXT)
    return figure


def defect_map(image: Tensor, heat: Tensor, threshold: float | Tensor, name: str = "image") -> Figure:
    """Draw an image beside its map from a :class:`DefectDetector`, with a line around what is above the threshold.

    Args:
        image: One (C, H, W) image.
        heat: Its (H, W) map, as in the ``maps`` of an :class:`Inspection`.
        threshold: The detector's ``threshold``.
        name: The text above the image.

    Returns:
        The figure.

    Example:
        >>> import torch
        >>> from lbptorch import plot
        >>> heat = torch.zeros(32, 32)
        >>> heat[8:16, 8:16] = 3
        >>> plot.defect_map(torch.rand(3, 32, 32), heat, threshold=1.5).axes[1].get_title()
        'defect: score 3.00, threshold 1.50'
    """
    (height, width), threshold, score = heat.shape, float(threshold), float(heat.max())
    figure, panel = _overlaid(image, heat.shape, name, 1)
    # The highest of each block, so that a small defect still shows in a large image.
    small = F.max_pool2d(heat.detach().cpu()[None], math.ceil(max(heat.shape) / _LARGEST_PICTURE), ceil_mode=True)[0]
    top, extent = 2 * max(threshold, 1e-3), (0, width, height, 0)
    title = f"{'defect' if score > threshold else 'good'}: score {score:.2f}, threshold {threshold:.2f}"
    _show(panel, small, title, cmap="inferno", vmin=0, vmax=top, alpha=0.6, extent=extent)
    if float(small.min()) < threshold < score and min(small.shape) > 1:
        panel.contour(small, [threshold], colors="cyan", linewidths=1, extent=(0, width, 0, height), origin="lower")
    panel.set(xlim=extent[:2], ylim=extent[2:])
    bar = figure.colorbar(panel.images[-1], ax=figure.axes, shrink=0.8, extend="max", label="score")
    bar.ax.axhline(threshold, color="cyan")
    return figure


def class_map(
    image: Tensor,
    labels: Tensor,
    classes: Sequence[str],
    window: Side,
    stride: Side | None = None,
    size: Sequence[int] | None = None,
) -> Figure:
    """Draw an image beside the class of each of its windows, which is painted at that window's centre.

    Args:
        image: One (C, H, W) image.
        labels: The (classes, rows, columns) probabilities of :meth:`ImageClassifier.map`, or (rows, columns) class
            numbers with -1 for a rejected window.
        classes: The names of the classes, for the legend. The 18 commonest get a colour, and the others are grey.
        window: The side of a window, or its (height, width), as it was given to ``map``.
        stride: The step from one window to the next, as it was given to ``map``.
        size: The (H, W) of the image that was mapped, if ``image`` is a smaller copy of it.

    Returns:
        The figure.

    Example:
        >>> import torch
        >>> from lbptorch import plot
        >>> figure = plot.class_map(torch.rand(3, 32, 64), torch.tensor([[0, 1]]), ["field", "forest"], window=32)
        >>> [text.get_text() for text in figure.legends[0].get_texts()]
        ['field  50.0%', 'forest  50.0%']
    """
    labels, (height, width) = (labels.argmax(0) if labels.ndim == 3 else labels).cpu(), size or image.shape[1:]
    present, places, counts = labels.unique(return_inverse=True, return_counts=True)
    shown = [place for place in counts.argsort(descending=True, stable=True).tolist() if present[place] >= 0]
    shown, colours = shown[: len(_CLASS_COLOURS)], torch.full((len(present), 3), 0.5)
    key = []
    for rank, place in enumerate(sorted(shown)):  # with few classes, each has one colour in all pictures
        number = int(present[place])
        colours[place] = torch.tensor(_CLASS_COLOURS[number if len(classes) <= len(_CLASS_COLOURS) else rank])
        key.append((_short_name(classes[number]), colours[place].tolist(), int(counts[place])))
    if others := int((present >= 0).sum()) - len(shown):
        key.append((f"{others} others", [0.5] * 3, int((labels >= 0).sum() - counts[shown].sum())))
    if present[0] < 0:
        colours[0] = 0
        key.append(("rejected", [0.0] * 3, int(counts[0])))
    figure, panel = _overlaid(image, (height, width), "image", 2.2)
    figure.set_figheight(max(figure.get_figheight(), 0.22 * len(key) + 0.4))
    (top, bottom), (left, right) = (
        ((one.size - one.stride) / 2, (one.size - one.stride) / 2 + count * one.stride)
        for one, count in zip(sliding(window, stride), labels.shape, strict=True)
    )
    _show(panel, colours[places], "classes", alpha=0.75, extent=(left, right, bottom, top), interpolation="nearest")
    panel.set(xlim=(0, width), ylim=(height, 0))
    patches = [Patch(color=colour, alpha=0.85) for _, colour, _ in key]  # type: ignore[arg-type]
    names = [f"{_printable(name)}  {count / labels.numel():.1%}" for name, _, count in key]
    for text in figure.legend(patches, names, loc="outside right center", fontsize=9).get_texts():
        text.set_parse_math(False)
    return figure


def score_spread(
    scores: Mapping[str, Sequence[float] | Tensor], threshold: float | Tensor | None = None, label: str = "score"
) -> Figure:
    """Draw a row of dots for each group of images, to show how their defect scores or their novelty are spread.

    Args:
        scores: For the name of each group, a number for each of its images. Empty groups are left out.
        threshold: Where to draw a vertical line, if anywhere.
        label: The name of the horizontal axis.

    Returns:
        The figure.

    Example:
        >>> from lbptorch import plot
        >>> figure = plot.score_spread({"good": [0.4, 0.6, 0.7], "defect": [2.1]}, threshold=1.0)
        >>> [text.get_text() for text in figure.axes[0].get_yticklabels()]
        ['good (3)', 'defect (1)']
    """
    groups = {name: torch.as_tensor(values).cpu() for name, values in scores.items() if len(values)}
    figure, (panel,) = _panels(1, 1, (7, 1 + 0.7 * len(groups)))
    for row, values in enumerate(groups.values()):
        offsets = torch.arange(len(values)) * 0.618 % 1 - 0.5  # evenly, so that the dots hide each other least
        panel.scatter(values, row + 0.6 * offsets, s=14, alpha=0.7, linewidths=0)
    if threshold is not None:
        panel.axvline(float(threshold), color="0.3", linestyle=":")
        panel.set_title(f"threshold {float(threshold):.3g}", fontsize=9)
    names = [f"{_printable(name)} ({len(values)})" for name, values in groups.items()]
    panel.set_yticks(range(len(groups)), names, parse_math=False)
    panel.set(xlabel=label, ylim=(len(groups) - 0.5, -0.5))
    return figure


def as_rgb(image: Tensor) -> Tensor:
    """Give an image the three planes that the drawing functions need.

    Args:
        image: One (C, H, W) image.

    Returns:
        The image itself if it has three planes. Otherwise its first plane three times, as a grey picture.

    Example:
        >>> import torch
        >>> from lbptorch import plot
        >>> plot.as_rgb(torch.rand(5, 8, 8)).shape
        torch.Size([3, 8, 8])
    """
    return image if len(image) == 3 else image[:1].expand(3, -1, -1)


def is_grey(image: Tensor) -> bool:
    """Tell whether an image has no colour.

    Args:
        image: One (3, H, W) image.

    Returns:
        Whether its planes are all equal.

    Example:
        >>> import torch
        >>> from lbptorch import plot
        >>> plot.is_grey(torch.ones(3, 8, 8))
        True
    """
    return all(torch.equal(image[0], plane) for plane in image[1:])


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
    return torch.permute(to_shares(as_rgb(image).detach().cpu(), None).clamp(0, 1), (1, 2, 0))


def _overlaid(image: Tensor, size: Sequence[int], title: str, room: float) -> tuple[Figure, Any]:
    """The image beside, or above, a grey copy to draw on. ``room`` is for a key at the right, in inches."""
    height, width = size
    is_wide, every = width > 2 * height, math.ceil(max(image.shape[1:]) / _LARGEST_PICTURE)
    inches = (
        (9, max(9 * height / width, 0.6))
        if is_wide
        else (max(min(4.5, 6 * width / height), 1.5), min(4.5 * height / width, 6))
    )
    figure, panels = _panels(2, 1 if is_wide else 2, (inches[0] + room / (1 if is_wide else 2), inches[1] + 0.4))
    pixels, extent = _pixels(image[:, ::every, ::every]), (0, width, height, 0)
    _show(panels[0], pixels, title, extent=extent)
    panels[1].imshow(pixels.mean(2), cmap="gray", vmin=0, vmax=1, extent=extent)
    return figure, panels[1]


def _short_name(name: str) -> str:
    return name if len(name) <= _LONGEST_NAME else "…" + name[1 - _LONGEST_NAME :]
