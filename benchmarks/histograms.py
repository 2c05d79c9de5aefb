"""Histograms, against peers and across inputs."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

import torch
from torch import Tensor

import lbptorch as lbp
from benchmarks import peers
from benchmarks.measure import (
    DATA,
    Call,
    heading,
    megapixels,
    natural,
    peak_megabytes,
    race,
    race_heading,
    row,
    seconds,
)


def against_peers(device: str) -> None:
    race_heading("Histograms of 128 × 128 uint8 images", "Mpixel/s")
    count = 512 if device == "cpu" else 8192
    batches = {"photos": natural(count, 128, 128), "noise": torch.randint(256, (count, 3, 128, 128), dtype=torch.uint8)}
    if DATA is not None:
        outex = lbp.open_dataset(DATA / "Outex_TC_00013")
        batches["Outex"] = torch.stack([outex[number][0] for number in range(0, 1360, 2)])
    for name, batch in batches.items():
        images = batch.to(device)
        few = images[:: len(images) // (24 if device == "cpu" else 256)]
        forms = {
            "F.unfold": peers.unfold_histograms,
            "F.unfold in uint8": partial(peers.unfold_histograms, dtype=torch.uint8),
            "torch slices": peers.sliced_histograms,
        }
        if name == "photos":
            forms["the same, compiled"] = partial(peers.sliced_histograms, encode=torch.compile(peers.sliced_codes))
        others = {form: (megapixels(few), partial(function, few)) for form, function in forms.items()}
        others["scikit-image, three only"] = _skimage(few[:24])
        race(f"nine RGB, {name}", megapixels(images), partial(lbp.LBPHistogram(), images), others)

    images = batches["photos"].to(device)
    for points, radius in ((8, 1), (16, 2), (24, 3)):
        layer = lbp.LBPHistogram(
            "rgb", "within", shape="circle", points=points, radius=radius, mapping="riu2", border="zeros"
        )
        peer = _skimage(images[:12], points=points, radius=radius, method="uniform")
        race(
            f"three riu2, circle ({points}, {radius})",
            megapixels(images),
            partial(layer, images),
            {"scikit-image": peer},
        )

    floats, layer = (
        (images[: len(images) // 16] / 255).requires_grad_(),
        lbp.LBPHistogram("rgb", "within", temperature=0.02),
    )
    torch.testing.assert_close(layer(floats), peers.factorised_soft_histograms(floats, 0.02), atol=1e-4, rtol=1e-3)
    plain = megapixels(floats), lambda: peers.factorised_soft_histograms(floats, 0.02).square().sum().backward()
    race(
        "three soft, with backward",
        plain[0],
        lambda: layer(floats).square().sum().backward(),
        {"factorised torch": plain},
    )


def _skimage(images: Tensor, **options: object) -> tuple[float, Call]:
    arrays, describe = images.cpu().numpy(), partial(peers.skimage_histograms, **options)

    def run() -> object:
        with ThreadPoolExecutor(torch.get_num_threads()) as pool:
            return list(pool.map(describe, arrays))

    return megapixels(images), run


def across_inputs(device: str) -> None:
    heading("Nine RGB histograms across inputs and options", "case", "Mpixel/s", "of the first", "MB", "input MB")
    images, nine = natural(256, 128, 128).to(device), lbp.LBPHistogram()
    mask, noise = torch.rand(images[:, 0].shape, device=device) < 0.5, torch.randint_like(images, 256)
    mixed = [natural(1, 80 + n % 97, 90 + n % 89, seed=n)[0].to(device) for n in range(1000)]
    sixteen_bit, off_grid = (
        (images.int() * 257).to(torch.uint16),
        (images + torch.rand(images.shape, device=device)) / 256,
    )
    cases = {
        "256 photos of 128 × 128": (nine, images),
        "the function": (partial(lbp.lbp_histogram, pairs="all"), images),
        "flat": (nine, torch.zeros_like(images)),
        "noise": (nine, noise),
        "channels-last": (nine, images.contiguous(memory_format=torch.channels_last)),
        "uint16": (nine, sixteen_bit),
        "float k/255": (nine, images / 255),
        "float, finer": (nine, off_grid),
        "float, space=None": (lbp.LBPHistogram(None), off_grid),
        "65 × 67": (nine, natural(1024, 65, 67).to(device)),
        "32 × 32": (nine, natural(4096, 32, 32).to(device)),
        "1,000 sizes in a list": (nine, mixed),
        "one 4K image": (nine, natural(1, 2160, 3840).to(device)),
        "a mask": (partial(nine, mask=mask), images),
        "a 4 × 4 grid": (lbp.LBPHistogram(grid=4), images),
        "border reflect": (lbp.LBPHistogram(border="reflect"), images),
        **{space: (lbp.LBPHistogram(space), images) for space in ("hsv", "yuv", "lab")},
        "lab, noise": (lbp.LBPHistogram("lab"), noise),
        "lab, float k/255": (lbp.LBPHistogram("lab"), images / 255),
        "lab, float, finer": (lbp.LBPHistogram("lab"), off_grid),
        "lab, uint16": (lbp.LBPHistogram("lab"), sixteen_bit),
        "LBPNZ (four)": (lbp.LBPNZ(), images),
        "LBPSM (one)": (lbp.LBPSM(), images),
        "code maps": (lbp.LBP(pairs="all"), images),
        "LBPPool2d(8), riu2": (lbp.LBPPool2d(8, pairs="all", mapping="riu2"), images),
        "lbp_variance (three)": (lbp.lbp_variance, images),
        "color_texture (135)": (lbp.color_texture(), images),
        "64 float channels of 56 × 56 (64)": (
            lbp.LBPHistogram(None, "within"),
            torch.randn(64, 64, 56, 56, device=device),
        ),
    }
    first = 0.0
    for name, (layer, given) in cases.items():
        rate = megapixels(given) / seconds(partial(layer, given), 0.4)
        first = first or rate
        row(
            name, rate, f"{rate / first:.0%}", peak_megabytes(partial(layer, given)), sum(i.nbytes for i in given) / 1e6
        )

    heading("One 32 × 32 image", "call", "µs")
    one = natural(1, 32, 32).to(device)
    row("LBPHistogram()", 1e6 * seconds(partial(nine, one), 0.3))
    row("lbp_histogram", 1e6 * seconds(partial(lbp.lbp_histogram, one, pairs="all"), 0.3))
    row("scikit-image, three only", 1e6 * seconds(partial(peers.skimage_histograms, one[0].cpu().numpy()), 0.3))
