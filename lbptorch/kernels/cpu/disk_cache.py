"""Keeps compiled code on disk, in Numba's cache folder, if there is one that can be written."""

import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from hashlib import sha256
from pathlib import Path
from typing import Any

import numba

from lbptorch.patterns import borders, cells

# Numba's cache misses an edit to a helper in another file, so all entries are named after all of them.
_FILES = [*sorted(Path(__file__).parent.rglob("*.py")), Path(borders.__file__), Path(cells.__file__)]
_SOURCES = f"{zlib.crc32(b''.join(path.read_bytes() for path in _FILES)):x}"


def jitted(compiler: Callable[..., Any], function: Callable[..., Any]) -> Any:
    """``compiler`` is one of Numba's decorators."""
    function.__qualname__ += f"_{_SOURCES}"
    try:
        return compiler(error_model="numpy", cache=True)(function)
    except RuntimeError:
        return compiler(error_model="numpy")(function)


def kept(name: str, make: Callable[[], bytes]) -> bytes:
    """What ``make`` gave in any process under this ``name``. A damaged or unfinished entry is made again."""
    if (folder := _folder()) is None:
        return make()
    path = Path(folder, f"loop_{_SOURCES}-{sha256(name.encode()).hexdigest()[:32]}.o")
    with suppress(OSError):
        if (entry := path.read_bytes()) == _sealed(code := entry[: -sha256().digest_size]):
            return code
    code = make()
    with suppress(OSError):
        path.write_bytes(_sealed(code))
    return code


def _sealed(code: bytes) -> bytes:
    return code + sha256(code).digest()


@cache
def _folder() -> str | None:
    return jitted(numba.njit, lambda: None).stats.cache_path
