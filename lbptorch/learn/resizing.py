"""The torchvision transforms that a model was tested with, as plain values that can be saved and applied again."""

from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor

Step = Sequence[Any]  # the name of a transform, and its arguments

_FOREIGN = "foreign"
_CHANGE_NO_VALUE = ("ToImage", "ToPureTensor", "PILToTensor", "ToTensor", "Identity")


def steps_of(transform: Any) -> list[Step]:
    """The steps that a transform, a chain of them, or None stands for."""
    name, is_stock = type(transform).__name__, type(transform).__module__.startswith(("torch.", "torchvision."))
    if transform is None or (is_stock and name in _CHANGE_NO_VALUE):
        return []
    if isinstance(transform, Iterable) or (is_stock and name == "Compose"):
        return [step for part in getattr(transform, "transforms", transform) for step in steps_of(part)]
    if is_stock and name == "StandardTransform":  # with which torchvision's datasets pair it with that of the label
        return steps_of(transform.transform)
    if is_stock and name == "Resize":
        mode = getattr(transform.interpolation, "value", transform.interpolation)
        return [[name, _listed(transform.size), mode, transform.max_size, transform.antialias]]
    if is_stock and name == "CenterCrop":
        return [[name, _listed(transform.size)]]
    if is_stock and name == "Normalize":
        return [[name, [float(one) for one in transform.mean], [float(one) for one in transform.std]]]
    is_scaled = name == "ConvertImageDtype" or (name == "ToDtype" and transform.scale)
    if is_stock and is_scaled and transform.dtype == torch.float32:
        return [["ToFloat"]]
    return [[_FOREIGN, name]]


def steps_in(dataset: Any) -> list[Step]:
    """The steps that a Dataset or a loader applies, with those of the ones that it wraps or joins."""
    parts = getattr(dataset, "datasets", [dataset.dataset] if hasattr(dataset, "dataset") else [])
    first, *others = [steps_in(part) for part in parts] if isinstance(parts, Sequence) and parts else [[]]
    if any(other != first for other in others):
        return [[_FOREIGN, "different transforms"]]
    own = getattr(dataset, "transform", None)
    return first + steps_of(getattr(dataset, "transforms", None) if own is None else own)


def check_repeatable(steps: Sequence[Step]) -> None:
    if foreign := [step[1] for step in steps if step[0] == _FOREIGN]:
        raise ValueError(
            f"this model was tested on images that went through {', '.join(foreign)}, and without that it would give "
            "other answers. Only Resize, CenterCrop, Normalize and scaling to float32 are kept with a model; use its "
            "checkpoint and Trainer.predict, or fit it with those alone"
        )


def resized(images: Tensor, steps: Sequence[Step]) -> Tensor:
    """Apply the steps. Foreign ones are skipped, since the caller still applies those itself."""
    from torchvision.transforms.v2 import functional as F

    if torch.compiler.is_exporting() and any(step[0] in ("Resize", "CenterCrop") for step in steps):
        _check_fixed_size(images)
    device, images = images.device, images.cpu()  # where a DataLoader does it; a GPU rounds differently
    for name, *arguments in steps:
        if name == "Resize":
            size, mode, max_size, antialias = arguments
            images = F.resize(images, size, F.InterpolationMode(mode), max_size, antialias)
        elif name == "CenterCrop":
            images = F.center_crop(images, *arguments)
        elif name == "Normalize":
            images = F.normalize(images, *arguments)
        elif name == "ToFloat":
            images = F.to_dtype(images, torch.float32, scale=True)
    return images.to(device)


def _check_fixed_size(images: Tensor) -> None:
    """torchvision works out its sizes in Python, so a graph would apply those of the example to every image."""
    from torch.fx.experimental.symbolic_shapes import has_static_value

    if not (has_static_value(images.shape[-2]) and has_static_value(images.shape[-1])):
        raise ValueError("a model that resizes or crops its images is exported for one size; only its batch can vary")


def _listed(size: int | Sequence[int] | None) -> list[int] | None:
    return None if size is None else [size] if isinstance(size, int) else list(size)
