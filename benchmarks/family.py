"""The relatives of LBP beside vectorised NumPy, and the plain layers beside the yardsticks of the fastest C++ code."""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from scipy import ndimage
from skimage.feature import multiblock_lbp
from skimage.transform import integral_image

import lbptorch as lbp
from benchmarks import peers
from benchmarks.measure import megapixels, natural, race, race_heading

_SQUARE = ((0, 1), (-1, 1), (-1, 0), (-1, -1), (0, -1), (1, -1), (1, 0), (1, 1))
_ROTATED = (np.arange(256) << 1 | np.arange(256) >> 7) & 255
_RIU2 = np.where(np.bitwise_count(np.arange(256) ^ _ROTATED) <= 2, np.bitwise_count(np.arange(256)), 9)


def members(device: str) -> None:
    race_heading("The family, on grey planes of 128 × 128", "Mpixel/s")
    planes = natural(256 if device == "cpu" else 2048, 128, 128)[:, 1:2].contiguous()
    in_numpy = {lbp.LTP: _ltp, lbp.CLBP: _clbp, lbp.MRELBP: _mrelbp, lbp.CSLBP: _cslbp, lbp.MBLBP: _mblbp}
    for layer, peer in in_numpy.items():
        some = planes[: 2 if layer is lbp.MRELBP else 16]
        others = {"NumPy": (megapixels(some), partial(peers.on_threads, peer, some[:, 0].numpy()))}
        if layer is lbp.MBLBP:
            others["scikit-image"] = megapixels(planes[:1]), partial(_skimage_blocks, planes[0, 0].numpy())
        race(layer.__name__, megapixels(planes), partial(layer(), planes.to(device)), others, budget=0.4)
    clips = planes.view(-1, 1, 32, 128, 128)
    peer_call = {"NumPy": (megapixels(clips[:2]), partial(peers.on_threads, _lbptop, clips[:2, 0].numpy()))}
    race("LBPTOP, 32 frames", megapixels(clips), partial(lbp.LBPTOP(), clips.to(device)), peer_call, budget=0.4)


def yardsticks(device: str) -> None:
    race_heading("Beside the yardsticks", "Mpixel/s")
    photos = natural(256 if device == "cpu" else 2048, 128, 128)
    copy = photos.numpy().copy if device == "cpu" else photos.to(device).clone
    copying = {"copying the array": (megapixels(photos), copy)}
    three = partial(peers.on_threads, peers.skimage_histograms, photos[:8].numpy())
    skimage = {"scikit-image": (megapixels(photos[:8]), three)}
    for name, layer, images, peer in [
        ("three code maps", lbp.LBP(), photos, copying),
        ("three riu2 histograms", lbp.LBPHistogram("rgb", "within", mapping="riu2"), photos, skimage),
        ("three plain histograms", lbp.LBPHistogram("rgb", "within"), photos, skimage),
        ("nine histograms", lbp.LBPHistogram(), photos, skimage),
        ("the default descriptor", lbp.color_texture(), photos, skimage),
        ("the same, grey", lbp.color_texture(), torch.cat([photos[:, 1:2]] * 3, 1), skimage),
    ]:
        race(name, megapixels(images), partial(layer, images.to(device)), peer)


def _at(plane: np.ndarray, reach: int, row: int = 0, column: int = 0) -> np.ndarray:
    return plane[..., reach + row : plane.shape[-2] - reach + row, reach + column : plane.shape[-1] - reach + column]


def _circle(plane: np.ndarray, reach: int, radius: int) -> list[np.ndarray]:
    def between(row: float, column: float) -> np.ndarray:
        (top, down), (left, across) = divmod(row, 1), divmod(column, 1)
        weights = np.outer([1 - down, down], [1 - across, across]).astype(np.float32)
        return sum(w * _at(plane, reach, int(top) + y, int(left) + x) for (y, x), w in np.ndenumerate(weights))

    step = radius / 2**0.5
    return [between(y * step, x * step) if y and x else _at(plane, reach, y * radius, x * radius) for y, x in _SQUARE]


def _code(bit: Callable[[np.ndarray], np.ndarray], ring: list[np.ndarray]) -> np.ndarray:
    return sum(bit(one).view(np.uint8) * np.uint8(2**place) for place, one in enumerate(ring))


def _shares(codes: np.ndarray, bins: int = 256) -> np.ndarray:
    return np.bincount(codes.ravel(), minlength=bins) / codes.size


def _ltp(plane: np.ndarray) -> list[np.ndarray]:
    centres, ring = _at(plane, 1).astype(np.int16), [_at(plane, 1, *step) for step in _SQUARE]
    upper, lower = centres + 5, centres - 5
    return [_shares(_code(lambda one: one >= upper, ring)), _shares(_code(lambda one: one <= lower, ring))]


def _clbp(plane: np.ndarray) -> np.ndarray:
    centres = _at(values := plane.astype(np.float32), 1)
    rises = [one - centres for one in _circle(values, 1, 1)]
    sizes = [abs(one) for one in rises]
    usual = np.mean([one.mean() for one in sizes])
    joint = _RIU2[_code(lambda one: one >= 0, rises)] * 10 + _RIU2[_code(lambda one: one >= usual, sizes)]
    return _shares(joint * 2 + (centres >= values.mean()), 200)


def _mrelbp(plane: np.ndarray) -> list[np.ndarray]:
    medians = {side: ndimage.median_filter(plane, side).astype(np.float32) for side in (3, 5, 7, 9)}

    def scale(radius: int) -> np.ndarray:
        centres = _at(medians[3], reach := radius * 3 // 2)
        outer = _circle(medians[radius + 1], reach, radius)
        inner, usual = _circle(medians[max(radius - 1, 3)], reach, radius - 2), sum(outer) / 8
        rises = [far - near for far, near in zip(outer, inner, strict=True)]
        joint = _RIU2[_code(lambda one: one >= usual, outer)] * 10 + _RIU2[_code(lambda one: one >= 0, rises)]
        return _shares(joint * 2 + (centres >= centres.mean()), 200)

    return [scale(radius) for radius in (2, 4, 6, 8)]


def _cslbp(plane: np.ndarray) -> np.ndarray:
    values = plane.astype(np.int16)
    rises = [_at(values, 1, row, column) - _at(values, 1, -row, -column) for row, column in _SQUARE[:4]]
    return _shares(_code(lambda one: one > 2, rises), 16)


def _mblbp(plane: np.ndarray) -> np.ndarray:
    rows = plane[:-2].astype(np.int16) + plane[1:-1] + plane[2:]
    return _square_shares(rows[:, :-2] + rows[:, 1:-1] + rows[:, 2:], 3)


def _lbptop(volume: np.ndarray) -> list[np.ndarray]:
    return [_square_shares(volume.transpose(order)[1:-1], 1) for order in ((0, 1, 2), (1, 0, 2), (2, 0, 1))]


def _square_shares(plane: np.ndarray, step: int) -> np.ndarray:
    centres, ring = _at(plane, step), [_at(plane, step, row * step, column * step) for row, column in _SQUARE]
    return _shares(_code(lambda one: one >= centres, ring))


def _skimage_blocks(plane: np.ndarray) -> np.ndarray:
    sums = integral_image(plane).astype(np.float32)
    places = np.ndindex(len(plane) - 8, plane.shape[1] - 8)
    return _shares(np.array([multiblock_lbp(sums, top, left, 3, 3) for top, left in places]))
