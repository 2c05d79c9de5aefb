"""Every layer across inputs and options, each beside the fastest peer."""

from functools import partial

import cv2
import numpy as np
import torch
from skimage.feature import local_binary_pattern
from torch import Tensor
from torch.nn import functional as F

import lbptorch as lbp
from benchmarks import limits, peers
from benchmarks.measure import Call, heading, megapixels, natural, race, race_heading, row, seconds


def histograms(device: str) -> None:
    race_heading("Nine histograms across inputs and options", "Mpixel/s")
    nine, plain = lbp.LBPHistogram(), peers.sliced_histograms
    images, noise, sixteen_bit, finer = _contents(device)
    convert = peers.opencv_planes if device == "cpu" else peers.kornia_planes
    mask = torch.rand(images[:, 0].shape, device=device) < 0.5
    mixed = [natural(1, 80 + n % 97, 90 + n % 89, seed=n)[0].to(device) for n in range(1000)]
    cases = {
        f"{len(images):,} photos of 128 × 128": (nine, images, plain),
        "the function": (partial(lbp.lbp_histogram, pairs="all"), images, plain),
        "flat": (nine, torch.zeros_like(images), plain),
        "noise": (nine, noise, plain),
        "channels-last": (nine, images.contiguous(memory_format=torch.channels_last), lambda x: plain(x.contiguous())),
        "uint16": (nine, sixteen_bit, lambda x: plain(x.int())),
        "float32": (nine, finer, lambda x: plain((x * 255).round().byte())),
        "float16": (nine, finer.half(), lambda x: plain((x * 255).round().byte())),
        "float32, space=None": (lbp.LBPHistogram(None), finer, plain),
        "float64, space=None": (lbp.LBPHistogram(None), finer.double(), plain),
        "65 × 67": (nine, natural(_scaled(1024, device), 65, 67).to(device), plain),
        "32 × 32": (nine, natural(_scaled(4096, device), 32, 32).to(device), partial(plain, cells=1)),
        "1,000 sizes in a list": (nine, mixed, lambda some: [plain(image[None]) for image in some]),
        "one 4K image": (nine, natural(1, 2160, 3840).to(device), plain),
        "a mask": (partial(nine, mask=mask), images, lambda x: plain(x, mask=mask[: len(x)])),
        "a 4 × 4 grid": (lbp.LBPHistogram(grid=4), images, partial(plain, cells=4)),
        "border reflect": (lbp.LBPHistogram(border="reflect"), images, lambda x: plain(F.pad(x, [1] * 4, "reflect"))),
    }
    for name, space, given in [
        *((space, space, images) for space in ("yuv", "hsv", "lab")),
        ("lab, flat", "lab", torch.zeros_like(images)),
        ("lab, noise", "lab", noise),
        ("lab, float k/255", "lab", images / 255),
        ("lab, finer floats", "lab", finer),
        ("lab, uint16", "lab", sixteen_bit),
    ]:
        cases[name] = lbp.LBPHistogram(space), given, lambda x, space=space: plain(convert(x, space))
    for name, (layer, given, peer) in cases.items():
        _race(name, layer, given, {"torch slices": peer}, limits.megapixels(9, device))


def layers(device: str) -> None:
    race_heading("The other layers and functions", "Mpixel/s")
    images, _, _, finer = _contents(device)
    activations, plain = torch.randn(64, 64, 56, 56, device=device), peers.sliced_histograms
    within, riu2 = partial(plain, within=True), lbp.LBPPool2d(8, pairs="all", mapping="riu2")

    def sides(x: Tensor) -> object:
        chroma = (peers.opencv_planes(x, "lab") if x.is_cpu else peers.kornia_planes(x, "lab") + 128)[:, 1:]
        return within(torch.cat([chroma.clamp(min=128), chroma.clamp(max=128)], dim=1))

    def salient(x: Tensor) -> object:
        grey = peers.opencv_planes(x, "gray")
        maps = np.stack(peers.on_threads(peers.opencv_saliency, grey[:, 0].cpu().numpy()))
        return within(grey, mask=torch.from_numpy(maps >= 1).to(device))

    for name, layer, given, histograms, peer in [
        ("64 float channels of 56 × 56", lbp.LBPHistogram(None, "within"), activations, 64, within),
        (
            "the same, channels-last",
            lbp.LBPHistogram(None, "within"),
            activations.contiguous(memory_format=torch.channels_last),
            64,
            lambda x: within(x.contiguous()),
        ),
        ("LBPPool2d(8), nine riu2", riu2, images, 9, partial(peers.pooled_histograms, cell=8)),
        ("LBPNZ", lbp.LBPNZ(), images, 2, sides),
        ("LBPSM", lbp.LBPSM(), images, 1, salient),
        ("nine code maps", lbp.LBP(pairs="all"), images, None, peers.sliced_codes),
    ]:
        _race(name, layer, given, {"torch slices": peer}, histograms and limits.megapixels(histograms, device))

    def each_plane(function: Call) -> Call:
        return lambda x: peers.on_threads(function, x.flatten(0, 1).cpu().numpy())

    grey = lbp.convert_color(images, "gray")
    _race("saliency_map, grey", lbp.saliency_map, grey, {"OpenCV": each_plane(peers.opencv_saliency)})
    counts = each_plane(lambda plane: cv2.calcHist([plane], [0], None, [64], [0, 256]))
    _race("ColorHistogram", lbp.ColorHistogram(), images, {"OpenCV": counts}, limits.megapixels(3, device))
    variances = each_plane(lambda plane: local_binary_pattern(plane, 8, 1, "var"))
    _race("lbp_variance, circle", partial(lbp.lbp_variance, shape="circle"), images, {"scikit-image": variances})
    for name, space, given in [("hsv", "hsv", images), ("lab", "lab", images), ("lab, finer floats", "lab", finer)]:
        others = {
            "OpenCV": partial(peers.opencv_planes, space=space),
            "kornia": partial(peers.kornia_planes, space=space),
        }
        _race(f"convert_color, {name}", partial(lbp.convert_color, space=space), given, others)


def one_small_image(device: str) -> None:
    heading("One 32 × 32 image", "call", "µs")
    one = natural(1, 32, 32).to(device)
    for name, call in {
        "LBPHistogram()": partial(lbp.LBPHistogram(), one),
        "the same, without the batch axis": partial(lbp.LBPHistogram(), one[0]),
        "the same, float": partial(lbp.LBPHistogram(), one / 255),
        'LBPHistogram("lab")': partial(lbp.LBPHistogram("lab"), one),
        "lbp_histogram": partial(lbp.lbp_histogram, one, pairs="all"),
        "color_texture()": partial(lbp.color_texture(), one),
        "torch slices": partial(peers.sliced_histograms, one),
        "scikit-image, three only": partial(peers.skimage_histograms, np.asarray(one[0].cpu())),
    }.items():
        row(name, 1e6 * seconds(call, 0.3))


def _contents(device: str) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Photos and noise in uint8; the photos in uint16 and as floats, with noise in the finer bits."""
    images = natural(_scaled(256, device), 128, 128).to(device)
    finer = (images + torch.rand(images.shape, device=device)) / 256
    return images, torch.randint_like(images, 256), (finer * 65535).int().to(torch.uint16), finer


def _scaled(count: int, device: str) -> int:
    return count if device == "cpu" else 4 * count


def _race(name: str, layer: Call, given: Tensor, others: dict[str, Call], limit: float | None = None) -> None:
    """On the CPU the peers get an eighth of the images, which also suits their caches."""
    some = given if given[0].is_cuda else given[: -(-len(given) // 8)]
    calls = {peer: (megapixels(some), partial(function, some)) for peer, function in others.items()}
    race(name, megapixels(given), partial(layer, given), calls, limit, budget=0.4)
