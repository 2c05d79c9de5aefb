"""The one place where Triton kernels are compiled and started."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from lbptorch._utils.once import lock_for
from lbptorch.kernels.dispatch import TritonFailure


def launch(kernel: Any, programs: int, first: Tensor, /, *arguments: Any, exact: bool = True, **constants: Any) -> None:
    """Run ``kernel`` on the device of its ``first`` argument, compiling it if it is new.

    In an ``exact`` kernel, every product is rounded before it is added, as on the other back ends.
    """
    # Triton has no lock of its own, so every thread would compile the kernel. A launch does not wait for the GPU.
    with lock_for("triton"), torch.cuda.device_of(first):
        try:
            kernel[(programs,)](first, *arguments, enable_fp_fusion=not exact, **constants)
        except Exception as error:  # each of Triton's stages has errors of its own
            root: BaseException = error
            while root.__cause__ is not None:  # the outer ones only quote the calls that led there
                root = root.__cause__
            cause = str(root).strip() or type(root).__name__
            raise TritonFailure(f"Triton cannot run a kernel on {first.device}: {cause}") from error


def uploaded(numbers: NDArray[np.int64], device: torch.device) -> Tensor:
    """On the device, without waiting for it."""
    if device.type != "cuda":  # Triton's interpreter
        return torch.from_numpy(numbers)
    with torch.cuda.device(device):  # or pinning would claim memory on the first card
        return torch.from_numpy(numbers).pin_memory().to(device, non_blocking=True)
