"""The ``lbptorch`` command. Torch is imported only once the arguments are known to be good."""

import gc
import os
import sys
from collections.abc import Sequence
from contextlib import suppress
from importlib import import_module

from lbptorch.cli.arguments import parse

_INTERRUPTED = 130


def main(arguments: Sequence[str] | None = None) -> int:
    """Exit status: 0, or 1 if some images could not be used, or 2 if nothing was done, or 130 after Ctrl-C."""
    if arguments is not None:
        return _run(list(arguments))
    # The process is the command's own. Collecting what torch and Numba load would cost a fifth of a short one.
    gc.set_threshold(100_000)
    status = _run(sys.argv[1:])
    if status == _INTERRUPTED:
        with suppress(OSError):
            sys.stdout.flush()
        os._exit(status)  # Python would wait for a thread that is still compiling
    gc.freeze()
    return status


def _run(given: list[str]) -> int:
    try:
        options = None if given[:1] == ["lightning"] else parse(given)
        with import_module("lbptorch.cli.output").speaking():
            if options is None:
                return import_module("lbptorch.cli.lightning").run(given[1:])
            for name in getattr(options, "import", None) or ():
                import_module(name)
            return getattr(import_module("lbptorch.cli.commands"), options.command)(options)
    except BrokenPipeError:  # the reader, such as ``head``, has had enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or Python's last flush would complain
        return 141
    except (OSError, ValueError, RuntimeError, MemoryError, ImportError) as error:
        cause = str(error) or type(error).__name__
        print(f"lbptorch: error: {cause}", *getattr(error, "__notes__", ()), sep="\n", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return _INTERRUPTED
