"""Between a matrix with a row for each thread, and a tuple of its columns."""

import triton
import triton.language as tl


@triton.jit
def stacked(columns: tl.tuple, WIDTH: tl.constexpr) -> tl.tensor:
    """(threads,) tensors as one (threads, WIDTH) tensor, filled up with zeros. Every value stays in its thread."""
    for _ in tl.static_range(len(columns), WIDTH):
        columns += (tl.zeros_like(columns[0]),)
    for _ in tl.static_range(5):  # enough for 32 columns
        if len(columns) > 1:
            joined: tl.tuple = ()
            for index in tl.static_range(len(columns) // 2):
                joined += (tl.join(columns[index], columns[index + len(columns) // 2]),)
            columns = joined
    return columns[0].reshape(columns[0].shape[0], WIDTH)


@triton.jit
def unstacked(matrix: tl.tensor) -> tl.tuple:
    """The columns of a (threads, 4) or (threads, 16) tensor."""
    if matrix.shape[1] == 4:
        columns: tl.tuple = (matrix.reshape(matrix.shape[0], 2, 2),)
    else:
        columns = (matrix.reshape(matrix.shape[0], 2, 2, 2, 2),)
    for _ in tl.static_range(len(columns[0].shape) - 1):
        evens: tl.tuple = ()
        odds: tl.tuple = ()
        for index in tl.static_range(len(columns)):
            even, odd = tl.split(columns[index])
            evens += (even,)
            odds += (odd,)
        columns = evens + odds
    return columns
