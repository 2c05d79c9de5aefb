"""Whole jobs as scripts of OpenCV and scikit-learn. They are far plainer than lbptorch's default methods."""

from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np
from skimage.feature import local_binary_pattern
from sklearn import neighbors, svm

from benchmarks import peers

_CELL, _WINDOW = 8, 3  # of the search for defects: in pixels, and in cells


class SkimageScript:
    """Three histograms of 256 bins for each image."""

    def __init__(self, paths: Sequence[Path], labels: np.ndarray) -> None:
        self.paths, self.labels, self.half = paths, labels, len(paths) // 2
        rows = self.describe()
        self.machine = svm.SVC(C=100).fit(rows[: self.half], labels[: self.half])
        self.gallery = neighbors.NearestNeighbors(n_neighbors=10).fit(rows)

    def codes(self, planes: np.ndarray) -> np.ndarray:
        return np.stack([local_binary_pattern(plane, 8, 1).astype(np.uint8) for plane in planes])

    def histograms(self, planes: np.ndarray) -> np.ndarray:
        return peers.skimage_histograms(planes)

    def describe(self) -> np.ndarray:
        rows = peers.on_threads(lambda path: self.histograms(_read(path)), self.paths)
        return np.sqrt(rows).reshape(len(rows), -1)

    def train_and_score(self) -> object:
        rows = self.describe()
        return svm.SVC(C=100).fit(rows[: self.half], self.labels[: self.half]).predict(rows[self.half :])

    def predict(self) -> object:
        return self.machine.predict(self.describe())

    def search(self) -> object:
        return self.gallery.kneighbors(self.describe())

    def find_defects(self, good: Sequence[Path], others: Sequence[Path]) -> object:
        """Heat maps of the Mahalanobis distance between windows, whose grey codes are counted by their ones."""
        usual = np.array(peers.on_threads(self._windows, good)).reshape(-1, 9)
        mean, whitening = usual.mean(0), np.linalg.inv(np.linalg.cholesky(np.cov(usual.T) + 1e-6 * np.eye(9))).T

        def heat(path: Path) -> np.ndarray:
            distances = np.linalg.norm((self._windows(path) - mean) @ whitening, axis=2).astype(np.float32)
            return cv2.resize(distances, None, fx=_CELL, fy=_CELL)

        return peers.on_threads(heat, others)

    def map(self, path: Path, stride: int) -> object:
        """Of windows of two strides. Each pixel is counted once."""
        cells = np.dstack(peers.on_threads(lambda one: _cells(self.codes(one[None])[0], stride, 256), _read(path)))
        windows = cells[1:, 1:] + cells[1:, :-1] + cells[:-1, 1:] + cells[:-1, :-1]
        return self.machine.predict(np.sqrt(windows / (2 * stride) ** 2).reshape(-1, windows.shape[2]))

    def _windows(self, path: Path) -> np.ndarray:
        cells = _cells(np.bitwise_count(self.codes(cv2.imread(path, cv2.IMREAD_GRAYSCALE)[None])[0]), _CELL, 9)
        return np.sqrt(cv2.blur(cells, (_WINDOW, _WINDOW)))


class SlicesScript(SkimageScript):
    """The same with the fastest codes that we could write in NumPy, and OpenCV's counting."""

    def codes(self, planes: np.ndarray) -> np.ndarray:
        around = np.stack([cv2.copyMakeBorder(plane, 1, 1, 1, 1, cv2.BORDER_CONSTANT) for plane in planes])
        (_, height, width), centres, codes = planes.shape, np.ascontiguousarray(planes), np.zeros(planes.shape, "u1")
        for top, left in (0, 0), (0, 1), (0, 2), (1, 2), (2, 2), (2, 1), (2, 0), (1, 0):
            codes += codes
            codes += (around[:, top : top + height, left : left + width] >= centres).view(np.uint8)
        return codes

    def histograms(self, planes: np.ndarray) -> np.ndarray:
        counts = [cv2.calcHist([plane], [0], None, [256], [0, 256]).ravel() for plane in self.codes(planes)]
        return np.stack(counts) / planes[0].size


def _read(path: Path) -> np.ndarray:
    return np.stack(cv2.split(cv2.imread(path)))


def _cells(codes: np.ndarray, side: int, bins: int) -> np.ndarray:
    """(rows, columns, bins) of a map whose sides are multiples of ``side``."""
    rows, columns = len(codes) // side, codes.shape[1] // side
    firsts = np.arange(rows * columns).reshape(rows, 1, columns, 1) * bins
    counts = np.bincount((codes.reshape(rows, side, columns, side) + firsts).ravel(), minlength=firsts.size * bins)
    return counts.reshape(rows, columns, bins).astype(np.float32)
