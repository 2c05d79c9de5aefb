"""Short loops over a run of pixels, which hand their floats to each other in rows of the first-level cache."""

import platform
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from llvmlite import ir

from lbptorch.kernels.cpu.codegen.vectors import call, element, lesser, load, looping, multiply_add, place, splat, store
from lbptorch.kernels.cpu.machine import BLOCK, INDEX, QUAD

_ROW_BYTES = 512
_DENORMALS_ARE_ZERO = 0x8040
_EXPONENT_LIMIT = 60
_DEGREES = {"float32": 5, "float64": 11}  # of a polynomial that is 2 ** x to the last bit, from -1/2 to 1/2


class Rows:
    """Writes into ``builder``. A row is named by anything, and lies in the memory at the address ``work``."""

    def __init__(self, builder: Any, dtype: str, work: Any) -> None:
        self.builder, self.dtype, self.real = builder, dtype, element(dtype)
        self.itemsize = np.dtype(dtype).itemsize
        self.register = ir.VectorType(self.real, BLOCK // self.itemsize)
        self._work = builder.and_(builder.add(work, INDEX(63)), INDEX(-64))
        self._offsets: dict[Hashable, int] = {}
        self._floats = 0

    @property
    def work_bytes(self) -> int:
        return self._floats * self.itemsize + 64

    @contextmanager
    def runs(self, length: Any) -> Iterator[Any]:
        """Gives the first pixel of each run. The ``length`` is a positive multiple of ``BLOCK``."""
        run = _ROW_BYTES // self.itemsize
        with looping(self.builder, INDEX(0), length, run, []) as first:
            self._size = lesser(self.builder, self.builder.sub(length, first), INDEX(run))
            yield first

    @contextmanager
    def loop(self, registers: int = 1, state: list[Any] | None = None) -> Iterator[None]:
        """Over the run, so many registers at a time. The methods below then work on those pixels."""
        self.kind = ir.VectorType(self.real, registers * self.register.count)
        self._loaded: dict[Hashable, Any] = {}
        with looping(self.builder, INDEX(0), self._size, self.kind.count, state or []) as self.index:
            self._rows = place(self.builder, self._work, self.real, self.index)
            yield

    def __getitem__(self, name: Hashable) -> Any:
        if name not in self._loaded:
            self._loaded[name] = load(self.builder, self._row(name), self.kind)
        return self._loaded[name]

    def __setitem__(self, name: Hashable, value: Any) -> None:
        store(self.builder, value, self._row(name))

    def at(self, pointer: Any) -> Any:
        return load(self.builder, self.builder.gep(pointer, [self.index]), self.kind)

    def add_at(self, pointer: Any, value: Any) -> None:
        store(self.builder, self.builder.fadd(self.at(pointer), value), self.builder.gep(pointer, [self.index]))

    def slots(self, name: Hashable, count: int) -> Any:
        """A pointer to so many registers' worth of memory, which outlast a run."""
        first = place(self.builder, self._work, self.real, self._offset(name, count * self.register.count))
        return self.builder.bitcast(first, self.register.as_pointer())

    def splat(self, value: Any) -> Any:
        return splat(self.builder, value, self.kind.count)

    def multiply_add(self, x: Any, y: Any, z: Any | None) -> Any:
        return self.builder.fmul(x, y) if z is None else multiply_add(self.builder, x, y, z)

    def total(self, vector: Any) -> Any:
        name = f"llvm.vector.reduce.fadd.v{vector.type.count}{self.real.intrinsic_name}"
        found = call(self.builder, name, self.real, self.real(-0.0), vector)
        found.fastmath.add("reassoc")
        return found

    def power_of_two(self, x: Any) -> Any:
        """Within ``2 ** ±60``, also for NaN."""
        builder, kind, fraction_bits = self.builder, self.kind, np.finfo(self.dtype).nmant
        for comparison, limit in ((">", kind(-_EXPONENT_LIMIT * 1.0)), ("<", kind(_EXPONENT_LIMIT * 1.0))):
            x = builder.select(builder.fcmp_ordered(comparison, x, limit), x, limit)
        units = kind(1.5 * 2.0**fraction_bits)  # adding this rounds to a whole number, which is then the lowest bits
        whole = builder.fadd(x, units)
        fraction = builder.fsub(x, builder.fsub(whole, units))
        series = np.polynomial.Chebyshev.interpolate(np.exp2, _DEGREES[self.dtype], (-0.5, 0.5))
        *factors, value = [kind(float(one)) for one in series.convert(kind=np.polynomial.Polynomial).coef]
        for factor in reversed(factors):
            value = self.multiply_add(value, fraction, factor)
        bits = ir.VectorType(ir.IntType(8 * self.itemsize), kind.count)
        exponent = builder.shl(builder.bitcast(whole, bits), bits(fraction_bits))
        return builder.bitcast(builder.add(builder.bitcast(value, bits), exponent), kind)

    def _row(self, name: Hashable) -> Any:
        return self.builder.gep(self._rows, [self._offset(name, _ROW_BYTES // self.itemsize)])

    def _offset(self, name: Hashable, floats: int) -> Any:
        if name not in self._offsets:
            self._offsets[name], self._floats = self._floats, self._floats + floats
        return INDEX(self._offsets[name])


@contextmanager
def without_denormals(builder: Any) -> Iterator[None]:
    """Products of small chances would make them, and x86 cores can take a hundred cycles for each."""
    if platform.machine().lower() not in ("x86_64", "amd64"):
        yield
        return
    usual, changed = builder.alloca(QUAD), builder.alloca(QUAD)
    call(builder, "llvm.x86.sse.stmxcsr", ir.VoidType(), usual)
    builder.store(builder.or_(builder.load(usual), QUAD(_DENORMALS_ARE_ZERO)), changed)
    call(builder, "llvm.x86.sse.ldmxcsr", ir.VoidType(), changed)
    yield
    call(builder, "llvm.x86.sse.ldmxcsr", ir.VoidType(), usual)
