"""Two steps of kornia's conversions that are done in another way while it runs."""

from typing import Any

import torch
from torch.overrides import TorchFunctionMode


class QuickPowers(TorchFunctionMode):
    """On the CPU, ``pow`` is slower than ``log`` and ``exp`` together, and the costliest step of soft Lab."""

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function is torch.pow and isinstance(args[1], float) and not args[1].is_integer():
            return (args[0].log() * args[1]).exp_()  # kornia takes such powers of positive numbers only
        return function(*args, **(kwargs or {}))


class ConstantsWithoutWaiting(TorchFunctionMode):
    """``torch.tensor(numbers, device=…)`` would wait for all the work that is queued on the device."""

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        options = kwargs or {}
        if function is torch.tensor and "device" in options:
            return function(*args, **options | {"device": "cpu"}).to(options["device"], non_blocking=True)
        return function(*args, **options)
