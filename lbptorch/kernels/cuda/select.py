"""The least values of each row. Torch's own radix selection already suits a GPU."""

from lbptorch.kernels.reference.select import least

__all__ = ["least"]
