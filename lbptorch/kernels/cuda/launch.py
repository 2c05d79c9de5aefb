"""The one place where Triton kernels are compiled and started."""

from typing import Any

import torch
from torch import Tensor

from lbptorch._utils.once import lock_for
from lbptorch.kernels.dispatch import TritonFailure


def launch(kernel: Any, programs: int, first: Tensor, /, *arguments: Any, **constants: Any) -> None:
    """Run ``kernel`` on the device of its ``first`` argument, compiling it if it is new."""
    # Triton has no lock of its own, so every thread would compile the kernel. A launch does not wait for the GPU.
    with lock_for("triton"), torch.cuda.device_of(first):
        try:
            kernel[(programs,)](first, *arguments, **constants)
        except Exception as error:  # each of Triton's stages has errors of its own
            cause = str(error).strip() or type(error).__name__
            raise TritonFailure(f"Triton cannot run a kernel on {first.device}: {cause}") from error
