"""What all stored files share: a header with a version and a checksum."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import safetensors
import safetensors.torch
import torch
import xxhash
from torch import Tensor

_FIRST_WITH_CHECKSUMS = 2
_LENGTH_BYTES = 8  # of a safetensors header, which is padded to as many


def pack(tensors: Mapping[str, Tensor], header: dict[str, Any]) -> bytes:
    plain = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    return safetensors.torch.save(plain, {"lbptorch": json.dumps(sealed(header, plain))})


def write_packed(file: BinaryIO, name: str, tensor: Tensor, header: dict[str, Any]) -> None:
    """As :func:`pack` for one tensor, which safetensors would copy twice while it keeps all other threads waiting."""
    empty = safetensors.torch.save({name: tensor[:0]}, {"lbptorch": json.dumps(sealed(header, {name: tensor}))})
    layout = json.loads(empty[_LENGTH_BYTES:])
    layout[name] |= {"shape": list(tensor.shape), "data_offsets": [0, tensor.nbytes]}
    text = json.dumps(layout, separators=(",", ":")).encode()
    text += b" " * (-len(text) % _LENGTH_BYTES)
    file.write(len(text).to_bytes(_LENGTH_BYTES, "little") + text)
    file.write(raw_bytes(tensor))


def read_header(path: Path, kind: str, version: int) -> dict[str, Any]:
    with _opened(path, kind) as file:
        header = json.loads(file.metadata()["lbptorch"])
    return checked_version(header, path, kind, version)


def read_whole(path: Path, kind: str, version: int) -> tuple[dict[str, Any], dict[str, Tensor]]:
    """The header and the tensors, which are mapped from disk and have passed the checksum."""
    header = read_header(path, kind, version)
    with _opened(path, kind) as file:
        tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118 (it is no dict)
    check_seal(header, tensors, path)
    return header, tensors


def checked_version(header: Any, source: object, kind: str, version: int) -> dict[str, Any]:
    if not isinstance(header, dict) or header.get("format") != kind or not _is_version(header.get("version")):
        raise ValueError(f"{source} is not an lbptorch {kind}, or is damaged")
    if header["version"] > version:
        raise ValueError(
            f"{source} has {kind} format version {header['version']}, and this lbptorch reads up to {version}; "
            "upgrade lbptorch"
        )
    return header


@contextmanager
def blaming(source: object) -> Iterator[None]:
    """Report any error in the block as damage to ``source``. Version 1 has no checksum, so it may hold anything."""
    try:
        yield
    except ValueError as error:
        raise ValueError(f"{source} cannot be used: {error}") from error
    except (LookupError, TypeError, AttributeError, ArithmeticError, RuntimeError) as error:
        raise ValueError(f"{source} is damaged ({type(error).__name__}: {error})") from error


def sealed(header: dict[str, Any], tensors: Mapping[str, Tensor]) -> dict[str, Any]:
    return header | {"checksum": _checksum(header, tensors)}


def check_seal(header: dict[str, Any], tensors: Mapping[str, Tensor], source: object) -> None:
    is_sealed = "checksum" in header or header["version"] >= _FIRST_WITH_CHECKSUMS
    if is_sealed and header.get("checksum") != _checksum(header, tensors):
        raise ValueError(f"{source} is damaged: it no longer matches its checksum")


def digest(tensor: Tensor) -> str:
    """Equal for tensors of equal shape, dtype and values."""
    hashed = xxhash.xxh3_64(f"{tuple(tensor.shape)}{tensor.dtype}".encode())
    hashed.update(raw_bytes(tensor))
    return hashed.hexdigest()


def raw_bytes(tensor: Tensor) -> Any:
    """A tensor's bytes in row-major order. Plain uint8 skips torch's steps, which cost as much as hashing it."""
    if tensor.dtype == torch.uint8 and tensor.is_cpu and tensor.is_contiguous():
        return tensor.numpy()
    return tensor.detach().cpu().contiguous().view(-1).view(torch.uint8).numpy() if tensor.numel() else b""


def _is_version(value: object) -> bool:
    return type(value) is int and value > 0


def _checksum(header: dict[str, Any], tensors: Mapping[str, Tensor]) -> str:
    content = header | {"checksum": {name: digest(tensor) for name, tensor in tensors.items()}}
    return xxhash.xxh3_64_hexdigest(json.dumps(content, sort_keys=True, default=lambda _: None).encode())


@contextmanager
def _opened(path: Path, kind: str) -> Iterator[Any]:
    if not path.is_file():
        raise FileNotFoundError(f"there is no {kind} file {path}")
    try:
        with safetensors.safe_open(path, "pt") as file:
            yield file
    except (safetensors.SafetensorError, KeyError, TypeError, ValueError, RuntimeError) as error:
        raise ValueError(f"{path} is not an lbptorch {kind}, or is damaged") from error
