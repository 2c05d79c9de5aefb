"""What ``--maps`` writes for each image: a picture, and its numbers as a TIFF."""

import json
import re
from io import BytesIO
from pathlib import Path, PurePath
from typing import Any

import tifffile
from numpy.typing import NDArray

from lbptorch._utils.paths import replacing, writable_folder, write_atomically
from lbptorch.cli.output import say

_LONGEST_STEM = 60  # characters, of up to four bytes


class MapFolder:
    def __init__(self, folder: Path) -> None:
        self.folder, self._taken = writable_folder(folder), set[str]()

    def save(self, image: str, picture: Any, kind: str, numbers: NDArray[Any], notes: dict[str, Any]) -> None:
        """As ``<name>-map.png`` and ``<name>-<kind>.tif``. Images of one name are numbered."""
        stem = name = re.sub(r"[^\w.-]+", "-", PurePath(image).stem).strip(".")[:_LONGEST_STEM]
        number = 1
        while name.casefold() in self._taken:
            name = f"{stem}-{(number := number + 1)}"
        self._taken.add(name.casefold())
        with replacing(self.folder / f"{name}-map.png") as file:
            picture.savefig(file, format="png", dpi=120)
        description, content = json.dumps({"image": image} | notes), BytesIO()
        tifffile.imwrite(
            content, numbers, photometric="minisblack", compression="zlib", description=description, metadata=None
        )
        write_atomically(self.folder / f"{name}-{kind}.tif", content.getvalue())
        say(f"saved {self.folder / name}-map.png and {name}-{kind}.tif")
