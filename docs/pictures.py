"""Draws the manual's pictures from scikit-image's sample photos. Run it as ``python docs/pictures.py``."""

from pathlib import Path

import skimage.data
import torch
from matplotlib.figure import Figure

import lbptorch
from lbptorch import plot

HERE = Path(__file__).parent
PATCH = torch.tensor([[[90, 40, 30], [80, 50, 20], [70, 50, 10]]], dtype=torch.uint8)  # as in primer.md
WEIGHTS = torch.tensor([[1, 2, 4], [8, 0, 16], [32, 64, 128]])


def defect() -> Figure:
    """The README's example."""
    gravel = torch.from_numpy(skimage.data.gravel())[None]
    good = [gravel[:, y : y + 128, x : x + 192] for y in range(0, 257, 64) for x in range(0, 321, 64)]
    detector = lbptorch.DefectDetector().fit(good)
    image = gravel[:, 384:, :192].clone()
    image[:, 50:53, 90:150] = 235
    return plot.defect_map(image, detector(image).maps, detector.threshold)


def search() -> Figure:
    (images, labels, classes), (queries, truth, _) = lbptorch.photo_crops("left"), lbptorch.photo_crops("right")
    features, query = lbptorch.color_texture(), queries[truth == classes.index("tissue")][5]
    distances, rows = lbptorch.CompactIndex().fit(features(images)).search(features(query[None]), 5)
    return plot.contact_sheet(query, images[rows[0]], [classes[label] for label in labels[rows[0]]], distances[0])


def class_map() -> Figure:
    """Learns from the left halves of three photos, and maps a mosaic of their right halves."""
    classes = ["brick", "grass", "gravel"]
    photos = torch.stack([torch.from_numpy(getattr(skimage.data, name)()).expand(3, -1, -1) for name in classes])
    patches = photos[..., :256].unfold(2, 48, 48).unfold(3, 48, 48).permute(0, 2, 3, 1, 4, 5).flatten(1, 2)
    labels = torch.arange(3).repeat_interleave(patches.shape[1])
    model = lbptorch.ImageClassifier().fit(patches.flatten(0, 1), labels)
    brick, grass, gravel = photos[..., 256:].transpose(2, 3)
    y, x = torch.meshgrid(torch.arange(256), torch.arange(512), indexing="ij")
    scene = gravel.where((y - 128) ** 2 + (x - 370) ** 2 < 85**2, brick.where(x + y / 2 < 230, grass))
    return plot.class_map(scene, model.map(scene, 48, 8), classes, 48, 8)


def one_code() -> Figure:
    bits = (PATCH[0] >= PATCH[0, 1, 1]) & (WEIGHTS > 0)
    code = lbptorch.lbp_codes(PATCH).item()
    figure = Figure((8, 3.1), layout="constrained")
    steps = {
        "1. Take a pixel\nand its eight neighbours": PATCH[0],
        f"2. Write 1 for each neighbour\nthat is at least {PATCH[0, 1, 1]}": bits.int(),
        f"3. Add the weights of the ones:\n{' + '.join(map(str, WEIGHTS[bits].tolist()))} = {code}": WEIGHTS,
    }
    for step, (panel, (title, numbers)) in enumerate(zip(figure.subplots(1, 3), steps.items(), strict=True)):
        shades = bits * 0.45 if step else 1 - PATCH[0] / 100
        panel.pcolormesh(shades, cmap="Blues" if step else "Greys", vmin=0, vmax=1, edgecolors="0.5", linewidth=1)
        for place, number in enumerate(numbers.flatten().tolist()):
            row, column = divmod(place, 3)
            colour = "white" if shades[row, column] > 0.55 else "black"
            text = "" if step and place == 4 else number
            panel.text(column + 0.5, row + 0.5, text, ha="center", va="center", fontsize=16, color=colour)
        panel.set(aspect=1, xlim=(-0.02, 3.02), ylim=(3.02, -0.02))
        panel.set_title(title, fontsize=10)
        panel.set_axis_off()
    return figure


def histograms() -> Figure:
    figure = Figure((9, 4.2), layout="constrained")
    rows = figure.subplots(2, 3, width_ratios=(1, 1, 2))
    for (left, middle, right), name in zip(rows, ("brick", "grass"), strict=True):
        image = torch.from_numpy(getattr(skimage.data, name)())[None, :96, :96]
        pictures = {name: image, "its code map": lbptorch.lbp_codes(image)}
        for panel, (title, pixels) in zip((left, middle), pictures.items(), strict=True):
            panel.imshow(pixels[0], cmap="gray", vmin=0, vmax=255, interpolation="nearest")
            panel.set_title(title, fontsize=10)
            panel.set_axis_off()
        right.bar(range(256), lbptorch.lbp_histogram(image)[0], width=1.5)
        right.set(xlabel="code", ylabel="share of pixels")
        right.set_title("its histogram", fontsize=10)
    rows[1, 2].sharey(rows[0, 2])
    return figure


if __name__ == "__main__":
    for draw in (defect, search, class_map):
        draw().savefig(HERE / f"{draw.__name__.replace('_', '-')}.jpg", dpi=90, pil_kwargs={"quality": 88})
    for draw in (one_code, histograms):
        draw().savefig(HERE / f"{draw.__name__.replace('_', '-')}.png", dpi=90)
