"""The layouts of the papers' image sets."""

import os
import re
from collections import Counter
from dataclasses import replace
from itertools import product
from pathlib import Path

from lbptorch.data.collection import Collection
from lbptorch.data.images import find_images, read_image
from lbptorch.data.items import Item
from lbptorch.data.readers.folders import read_folders
from lbptorch.data.tables import read_counted

SOURCES = {
    "Outex": "http://www.outex.oulu.fi/ (VisTex is its suite Contrib_TC_00006)",
    "BarkTex": "https://www-lisic.univ-littoral.fr/~porebski/BarkTex_image_test_suite.html",
    "Wang-1K": "http://wang.ist.psu.edu/docs/related/",
    "Corel": "http://www.ci.gxnu.edu.cn/cbir/Dataset.aspx",
}
WANG_CLASSES = ("people", "beach", "building", "bus", "dinosaur", "elephant", "flower", "horse", "mountain", "food")

_PER_CLASS = 100
BARK_CROP = 64


def is_outex(root: Path) -> bool:
    return (root / "images").is_dir() and ((root / "problems.txt").exists() or (root / "000" / "train.txt").exists())


def read_outex(root: Path, problem: str | int = "000") -> Collection:
    """``images/``, and a problem's ``train.txt``, ``test.txt`` and ``classes.txt``."""
    folder = root / str(problem).zfill(3)
    for name in ("classes.txt", "train.txt", "test.txt"):
        if not (folder / name).is_file():
            raise _missing("Outex", folder / name)
    classes = {
        int(number): name for name, number in read_counted(folder / "classes.txt", r"(.+?) (\d{1,9})(?: [\d.]+)?")
    }
    items = []
    for split in ("train", "test"):
        for name, number in read_counted(folder / f"{split}.txt", r"(.+?) (\d{1,9})"):
            if int(number) not in classes:
                raise ValueError(f"{folder / split}.txt gives {name} the class {number}, which classes.txt lacks")
            items.append(Item(f"images/{name}", classes[int(number)], split))
    if len(set(classes.values())) < len(classes):
        raise ValueError(f"{folder / 'classes.txt'} gives two classes the same name")
    if items and not os.path.exists(root / items[0].path):  # noqa: PTH110 (pathlib raises on a strange name)
        raise _missing("Outex", root / items[0].path)
    return Collection(root, items, [classes[number] for number in sorted(classes)], "outex")


def read_barktex(root: Path) -> Collection:
    """A ready-made suite, or one built from the original photos, in a folder per class.

    Each photo gives the four quarters of its central 128 × 128 pixels, and photos alternate between training
    and testing. In a ready-made suite, each run of four files in a class is taken to come from one photo.
    """
    found = read_outex(root) if is_outex(root) else read_folders(root, _files("BarkTex", root))
    is_ready = min(read_image(found.file(found.items[0])).shape[1:]) < 2 * BARK_CROP
    quarters = [(top, left, BARK_CROP) for top, left in product((-BARK_CROP, 0), repeat=2)]
    crops = [None] if is_ready else quarters
    seen: Counter[object] = Counter()
    items = []
    for item in sorted(found.items, key=lambda item: _natural(item.path)):
        photo = seen[item.label, item.split] // (4 if is_ready else 1)
        seen[item.label, item.split] += 1
        split = item.split or ("train", "test")[photo % 2]
        items += [item._replace(split=split, group=f"{split}/{item.label}/{photo}", crop=crop) for crop in crops]
    return replace(found, items=items, layout="barktex")


def read_wang(root: Path) -> Collection:
    """``0.jpg`` to ``999.jpg``, where even numbers train and odd ones test, or a folder per class."""
    files = _files("Wang-1K", root)
    return _read_numbered(root, files, WANG_CLASSES) or read_folders(root, files)


def read_corel(root: Path) -> Collection:
    """Files numbered from 0 or from 1 with 100 to a class, ``<class>_<n>.jpg``, or a folder per class."""
    files = _files("Corel", root)
    return _read_numbered(root, files) or _read_prefixed(root, files) or read_folders(root, files)


def _read_numbered(root: Path, files: list[str], names: tuple[str, ...] = ()) -> Collection | None:
    stems = _flat_stems(files)
    if not stems or not all(stem.isdecimal() for stem in stems):
        return None
    numbers = sorted(zip(map(int, stems), files, strict=True))
    first, last = numbers[0][0], numbers[-1][0]
    if first > 1 or (last - first + 1) % _PER_CLASS:
        raise ValueError(
            f"the images in {root} are numbered {first} to {last}; to give classes of {_PER_CLASS}, the numbers "
            "must start at 0 or 1 and end with a whole class. Otherwise put each class in a folder"
        )
    count = (last - first + 1) // _PER_CLASS
    classes = list(names) if len(names) == count else [f"class{number:02d}" for number in range(count)]
    items = [Item(file, classes[(n - first) // _PER_CLASS], ("train", "test")[n % 2]) for n, file in numbers]
    return Collection(root, items, classes, "numbered")


def _read_prefixed(root: Path, files: list[str]) -> Collection | None:
    labels = [match[1] for stem in _flat_stems(files) if (match := re.fullmatch(r"(.+)_\d+", stem))]
    if len(labels) != len(files) or len(set(labels)) < 2:
        return None
    items = [Item(file, label) for file, label in zip(files, labels, strict=True)]
    return Collection(root, items, sorted(set(labels), key=_natural), "prefixed")


def _missing(name: str, place: Path) -> FileNotFoundError:
    return FileNotFoundError(f"{name} data not found at {place}; get it from {SOURCES[name]}")


def _files(name: str, root: Path) -> list[str]:
    if not root.is_dir() or not (files := find_images(root)):
        raise _missing(name, root)
    return files


def _flat_stems(files: list[str]) -> list[str]:
    """The stems of files that all lie in one folder."""
    is_flat = len({file.rpartition("/")[0] for file in files}) == 1
    return [file.rpartition("/")[2].rpartition(".")[0] for file in files] if is_flat else []


def _natural(text: str) -> list[object]:
    return [int(part) if place % 2 else part for place, part in enumerate(re.split(r"(\d+)", text))]
