"""The headline histograms, against every peer."""

from functools import partial

import torch
from torch import Tensor

import lbptorch as lbp
from benchmarks import limits, peers
from benchmarks.measure import DATA, Call, megapixels, natural, race, race_heading


def against_peers(device: str) -> None:
    race_heading("Histograms of 128 × 128 uint8 images", "Mpixel/s")
    count = 512 if device == "cpu" else 2048
    batches = {"photos": natural(count, 128, 128), "noise": torch.randint(256, (count, 3, 128, 128), dtype=torch.uint8)}
    if DATA is not None:
        outex = lbp.open_dataset(DATA / "Outex_TC_00013")
        batches["Outex"] = torch.stack([outex[number][0] for number in range(0, 1360, 2)])
    limit = limits.megapixels(9, device)
    for name, batch in batches.items():
        images = batch.to(device)
        few = images[:: len(images) // (24 if device == "cpu" else 512)]
        forms = {
            "F.unfold": peers.unfold_histograms,
            "F.unfold in uint8": partial(peers.unfold_histograms, dtype=torch.uint8),
            "torch slices": peers.sliced_histograms,
        }
        if name == "photos":
            forms["the same, compiled"] = partial(peers.sliced_histograms, encode=torch.compile(peers.sliced_codes))
        others = {form: (megapixels(few), partial(function, few)) for form, function in forms.items()}
        others["scikit-image, three only"] = _skimage(few[:24])
        race(f"nine RGB, {name}", megapixels(images), partial(lbp.LBPHistogram(), images), others, limit)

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


def _skimage(images: Tensor, **options: object) -> tuple[float, Call]:
    arrays, describe = images.cpu().numpy(), partial(peers.skimage_histograms, **options)
    return megapixels(images), partial(peers.on_threads, describe, arrays)
