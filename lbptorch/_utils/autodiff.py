"""Whether a derivative may be asked for, or a compiler is at work."""

import torch
from torch import Tensor
from torch.autograd.forward_ad import unpack_dual


def is_transformed(*values: object) -> bool:
    """Whether ``torch.func`` or forward mode is at work. They can follow plain torch, but none of lbptorch's ops."""
    if torch._C._are_functorch_transforms_active():
        return True
    return any([isinstance(one, Tensor) and unpack_dual(one).tangent is not None for one in values])  # noqa: C419


def may_have_gradient(*values: Tensor | None) -> bool:
    is_recorded = any([one is not None and one.requires_grad for one in values])  # noqa: C419
    return (is_recorded and torch.is_grad_enabled()) or is_transformed(*values)


def plain_values(values: Tensor) -> Tensor:
    """A tensor whose values can be read, to check them. Under ``vmap`` it has those of all calls, on one more axis."""
    return values.detach() if torch.compiler.is_compiling() else torch.func.debug_unwrap(values).detach()


def is_traced() -> bool:
    """As ``is_compiling``, which in older torch is False while a compiler runs a function on its fake tensors."""
    return torch.compiler.is_compiling() or type(torch.empty(0)) is not Tensor
