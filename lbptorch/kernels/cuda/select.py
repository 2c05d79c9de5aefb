"""The least values of each row, in Triton. Each program picks those of one block, and the picks are picked from."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from lbptorch.kernels.cuda.launch import launch
from lbptorch.kernels.reference import select as reference

_BLOCK, _MOST_PICKS = 1024, 64
_TAKEN = tl.constexpr(2**31 - 1)


def least(values: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """As the reference."""
    if values.dtype != torch.float32 or not 0 < k <= _MOST_PICKS or not len(values):
        return reference.least(values, k)
    columns, blocks = None, 0
    while columns is None or blocks > 1:
        rows, width = values.shape
        blocks, picks = triton.cdiv(width, _BLOCK), width // _BLOCK * k + min(width % _BLOCK, k)
        found = values.new_empty(rows, picks), values.new_empty((rows, picks), dtype=torch.int64)
        launch(_pick, rows * blocks, values.contiguous(), columns, *found, width, picks, k, BLOCK=_BLOCK, num_warps=1)
        values, columns = found
    return values, columns


@triton.jit(do_not_specialize=["width", "picks", "k"])
def _pick(
    values: tl.tensor,
    columns: tl.tensor,
    out: tl.tensor,
    out_columns: tl.tensor,
    width: tl.int32,
    picks: tl.int32,
    k: tl.int32,
    BLOCK: tl.constexpr,
) -> None:
    blocks, lanes = tl.cdiv(width, BLOCK), tl.arange(0, BLOCK)
    row, block = (tl.program_id(0) // blocks).to(tl.int64), tl.program_id(0) % blocks
    first, left = row * width + block * BLOCK, width - block * BLOCK
    bits = tl.load(values + first + lanes, lanes < left).to(tl.int32, bitcast=True)
    keys = tl.where(lanes < left, tl.where(bits < 0, -(bits & _TAKEN), tl.minimum(bits, _TAKEN - 1)), _TAKEN)
    place, stop = row * picks + block * k, row * picks + block * k + tl.minimum(k, left)
    while place < stop:
        lane = tl.min(tl.where(keys == tl.min(keys), lanes, BLOCK))
        keys = tl.where(lanes == lane, _TAKEN, keys)
        tl.store(out + place, tl.load(values + first + lane))
        tl.store(out_columns + place, block * BLOCK + lane if columns is None else tl.load(columns + first + lane))
        place += 1
