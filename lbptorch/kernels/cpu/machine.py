"""Turns LLVM code into machine code for the core that Numba compiles for, and calls it from kernels."""

from collections.abc import Callable
from ctypes import CFUNCTYPE, c_int64
from typing import Any

import numpy as np
from llvmlite import binding, ir
from numba import config, types
from numba.core import codegen
from numba.core.compiler_lock import global_compiler_lock
from numba.extending import intrinsic
from numpy.typing import NDArray

from lbptorch._utils.once import interruptible, once
from lbptorch.kernels.cpu.disk_cache import kept

_CPU = config.CPU_NAME or binding.get_host_cpu_name()
_FEATURES = codegen.get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES

PACKS_BYTES = "+avx512vbmi2" in _FEATURES  # in one instruction, from any choice of 64
SHUFFLES_BYTES = "+avx2" in _FEATURES
BLOCK = 64 if PACKS_BYTES else 32  # pixels that a loop takes at once

BYTE, QUAD, INDEX = ir.IntType(8), ir.IntType(32), ir.IntType(64)


class Function:
    """Write its body with ``builder``, from its ``arguments``, which are integers and addresses. Then ``compile``."""

    def __init__(self, arguments: int) -> None:
        function = ir.Function(ir.Module(), ir.FunctionType(ir.VoidType(), [INDEX] * arguments), "function")
        self.builder, self.arguments = ir.IRBuilder(function.append_basic_block()), function.args

    def text(self) -> str:
        """Ends the body."""
        self.builder.ret_void()
        return str(self.builder.module)

    def compile(self) -> None:
        """The code is at ``address`` for as long as this object lives."""
        text = self.text()
        self._engine, self.address = _loaded(text, lambda: text)
        self._call = CFUNCTYPE(None, *[c_int64] * len(self.arguments))(self.address)
        del self.builder, self.arguments

    def __call__(self, *arguments: int | NDArray[Any]) -> None:
        """Without the GIL. An array stands for its address."""
        self._call(*[one.ctypes.data if isinstance(one, np.ndarray) else one for one in arguments])


def compiled(arguments: Any) -> Callable[[Callable[..., None]], Callable[..., int]]:
    """Makes ``write(builder, given, *settings)`` a function from the settings to the address of that code.

    ``given`` is a named tuple of the class ``arguments``. Code that is on disk is not even written.
    """

    def decorate(write: Callable[..., None]) -> Callable[..., int]:
        def text(settings: tuple[Any, ...]) -> str:
            function = Function(len(arguments._fields))
            write(function.builder, arguments(*function.arguments), *settings)
            return function.text()

        code = once(lambda *settings: _loaded(f"{write.__module__}.{write.__name__}{settings}", lambda: text(settings)))
        return lambda *settings: code(*settings)[1]

    return decorate


@interruptible
@global_compiler_lock
def _loaded(name: str, write: Callable[[], str]) -> tuple[Any, int]:
    """What owns the code, and its address. ``write`` gives its LLVM text, unless the ``name`` is on disk."""
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    machine = binding.Target.from_default_triple().create_target_machine(_CPU, _FEATURES, opt=2, jit=True)

    def module_of(text: str) -> Any:
        module = binding.parse_assembly(text)
        module.triple, module.data_layout = machine.triple, str(machine.target_data)
        return module

    target = machine.triple, _CPU, _FEATURES, binding.llvm_version_info
    code = kept(f"{target}{name}", lambda: machine.emit_object(module_of(write())))
    engine = binding.create_mcjit_compiler(module_of(""), machine)
    engine.add_object_file(binding.ObjectFileRef.from_data(code))
    engine.finalize_object()
    return engine, engine.get_function_address("function")


@intrinsic
def call_at(typer: Any, address: Any, arguments: Any) -> Any:
    """Call a :class:`Function` with a tuple of integers."""

    def generate(context: Any, builder: Any, signature: Any, given: Any) -> None:
        values = [builder.extract_value(given[1], place) for place in range(len(arguments))]
        builder.call(
            builder.inttoptr(given[0], ir.FunctionType(ir.VoidType(), [INDEX] * len(values)).as_pointer()), values
        )

    return types.void(types.int64, types.UniTuple(types.int64, len(arguments))), generate


@intrinsic
def address_of(typer: Any, array: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, given: Any) -> Any:
        return builder.ptrtoint(context.make_array(array)(context, builder, given[0]).data, INDEX)

    return types.int64(array), generate


@intrinsic
def array_at(typer: Any, address: Any, dtype: Any) -> Any:
    """An array without an end, which owns no memory."""
    kind = types.Array(dtype.dtype, 1, "C")

    def generate(context: Any, builder: Any, signature: Any, given: Any) -> Any:
        array, element = context.make_array(kind)(context, builder), context.get_data_type(kind.dtype)
        size, data = INDEX(context.get_abi_sizeof(element)), builder.inttoptr(given[0], element.as_pointer())
        context.populate_array(array, data=data, shape=[INDEX(2**48)], strides=[size], itemsize=size, meminfo=None)
        return array._getvalue()

    return kind(types.int64, dtype), generate
