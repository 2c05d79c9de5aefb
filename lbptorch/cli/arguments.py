"""The commands and their options."""

from argparse import Action, ArgumentParser, Namespace
from collections.abc import Sequence
from pathlib import Path


def parse(arguments: Sequence[str]) -> Namespace:
    options = _parser().parse_args(arguments)
    if options.command == "search" and options.evaluate == bool(options.queries):
        raise ValueError("give either query images or --evaluate")
    if getattr(options, "plots", None) and options.plots.is_file():
        raise ValueError(f"--plots takes a folder, and {options.plots} is a file")
    return options


class _Version(Action):
    """Looks the version up only when asked, so that the commands also run from a tree that is not installed."""

    def __call__(self, parser: ArgumentParser, *_: object, **__: object) -> None:
        from importlib.metadata import version

        print("lbptorch", version("lbptorch"))
        parser.exit()


def _parser() -> ArgumentParser:
    main = ArgumentParser("lbptorch", description="Colour Local Binary Patterns: classify and search images.")
    main.add_argument("--version", action=_Version, nargs=0, help="show the version and exit")
    commands = main.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, summary: str, *shared: str) -> ArgumentParser:
        one = commands.add_parser(name, help=summary, description=summary)
        for option in shared:
            one.add_argument(f"--{option}", **_SHARED[option])
        return one

    command("demo", "classify crops of real photographs, offline", "json")

    train = command("train", "learn and score a classifier", "json", "device", "method", "space", "layout", "plots")
    train.add_argument("data", type=Path, help="a folder per class, a CSV list, a benchmark's folder, or a store")
    train.add_argument("--out", type=Path, metavar="MODEL", help="save the model here")
    train.add_argument("--test-fraction", type=float, default=0.5, help="held out if the data has no split (0.5)")
    train.add_argument("--seed", type=int, default=0, help="of that split (0)")

    predict = command("predict", "classify images with a saved model, as CSV", "json", "device")
    predict.add_argument("model", type=Path, help="saved by train --out")
    predict.add_argument("images", nargs="+", type=Path, help="files, folders or CSV lists")
    predict.add_argument("--out", type=Path, metavar="CSV", help="write here instead of to standard output")

    extract = command("extract", "describe images into a feature store", "json", "device", "method", "space", "layout")
    extract.add_argument("images", type=Path, help="a folder tree or a CSV list")
    extract.add_argument("--out", type=Path, required=True, metavar="STORE", help="run again to bring it up to date")
    extract.add_argument("--prune", action="store_true", help="allow removing more than half of the stored rows")
    extract.add_argument("--devices", type=int, help="processes on this machine; torchrun and SLURM set it")

    search = command("search", "find the stored images most like each query, as CSV", "json", "device", "plots")
    search.add_argument("store", type=Path, help="made by extract")
    # With "*", argparse would settle for no queries as soon as it met an option.
    search.add_argument("queries", nargs="+", type=Path, help="files, folders or CSV lists").required = False
    search.add_argument("--evaluate", action="store_true", help="score the store, with each query left out")
    search.add_argument("-k", "--k", type=int, default=10, help="hits per query (10)")
    search.add_argument("--ranking", default="auto", help="auto, compact, class-aware, or a metric such as l1")

    reproduce = command("reproduce", "print the papers' tables beside ours", "json", "plots")
    reproduce.add_argument("data_dir", type=Path, help="holds Outex_TC_00013, Contrib_TC_00006, BarkTex, wang…, corel…")

    show = command("show", "draw an image's code maps, histograms and Lab sub-images")
    show.add_argument("image", type=Path)
    show.add_argument("--space", default="rgb", help="the colour space (rgb)")
    show.add_argument("--plots", type=Path, required=True, metavar="DIR", help="save the pictures here")

    command("lightning", "run the LightningCLI: fit, validate, test or predict, with --config")
    return main


_SHARED: dict[str, dict] = {
    "json": {"action": "store_true", "help": "print one JSON object and nothing else"},
    "device": {"help": "such as cpu or cuda:1 (CUDA if there is one)"},
    "method": {"default": "default", "help": "default, selected, porebski or palai"},
    "space": {"help": "the colour space of --method porebski (rgb)"},
    "layout": {"default": "auto", "help": "auto, folders, list, outex, barktex, wang or corel"},
    "plots": {"type": Path, "metavar": "DIR", "help": "save pictures here"},
}
