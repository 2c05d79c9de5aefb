"""The ``lbptorch`` command. Torch is imported only once the arguments are known to be good."""

import gc
import os
import sys
from collections.abc import Sequence
from importlib import import_module

from lbptorch.cli.arguments import parse


def main(arguments: Sequence[str] | None = None) -> int:
    """Exit status: 0, or 1 if some images could not be used, or 2 if nothing was done."""
    given = list(sys.argv[1:] if arguments is None else arguments)
    gc.set_threshold(100_000)  # collecting while torch and Numba load costs a tenth of a short command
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
        return 130
