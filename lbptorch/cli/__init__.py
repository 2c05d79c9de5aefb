"""The ``lbptorch`` command. Torch is imported only once the arguments are known to be good."""

import gc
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
        import_module("lbptorch.cli.output").accept_any_text()
        if options is None:
            return import_module("lbptorch.cli.lightning").run(given[1:])
        return getattr(import_module("lbptorch.cli.commands"), options.command)(options)
    except (OSError, ValueError, RuntimeError) as error:
        print(f"lbptorch: error: {error}", *getattr(error, "__notes__", ()), sep="\n", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
