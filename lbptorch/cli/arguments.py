"""The commands and their options."""

import re
from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from pathlib import Path

from lbptorch import __version__
from lbptorch._utils.paths import writable_folder

COLUMNS = ("path", "label", "split", "group", "image")

_SOURCES = "the path or URL of a folder or a CSV list, or of tar, zip or Parquet files, such as 'part-{000..099}.tar'"
_QUERIES = "paths or URLs of images, folders, CSV lists, or tar, zip or Parquet files"


def parse(arguments: Sequence[str]) -> Namespace:
    options = _parser().parse_args(_with_numbers_joined(arguments))
    given = {name: value for name, value in vars(options).items() if value is not None}
    columns = {purpose: given[f"{purpose}_column"] for purpose in COLUMNS if f"{purpose}_column" in given}
    # The keywords of open_dataset that were given.
    options.opening = {
        name: given[name] for name in ("layout", "exclude", "bands", "value_range", "depth") if name in given
    }
    options.opening |= {"columns": columns} if columns else {}
    for name in given.keys() & {"plots", "maps"}:
        writable_folder(given[name])
    if options.command == "search" and options.evaluate and options.opening:
        raise ValueError("--evaluate scores the store as it is, so options for reading images would be ignored")
    if options.command == "search" and options.evaluate == bool(options.queries):
        raise ValueError("give either query images or --evaluate")
    return options


def _with_numbers_joined(arguments: Sequence[str]) -> list[str]:
    """``--bands 3 2 1`` as ``--bands=3,2,1``. With ``nargs``, argparse would take the paths that follow, too."""
    joined: list[str] = []
    for argument in arguments:
        takes_numbers = joined and re.fullmatch(r"--bands(=[\d,]+)?|--value-range(=[^,]+)?", joined[-1])
        if takes_numbers and re.fullmatch(r"-?[\d.][\d.,e-]*", argument):
            joined[-1] += ("," if "=" in joined[-1] else "=") + argument
        else:
            joined.append(argument)
    return joined


def band_numbers(text: str) -> str | list[int]:
    return text if text == "all" else [int(number) for number in text.split(",") if number]


def two_numbers(text: str) -> tuple[float, float]:
    low, high = map(float, text.split(","))
    return low, high


def _parser() -> ArgumentParser:
    main = ArgumentParser("lbptorch", description="Colour Local Binary Patterns: classify and search images.")
    main.add_argument("--version", action="version", version=f"lbptorch {__version__}")
    commands = main.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, summary: str, *shared: str) -> ArgumentParser:
        one = commands.add_parser(name, help=summary, description=summary)
        for option in (*shared, "import") if "device" in shared else shared:
            one.add_argument(f"--{option}", **_SHARED[option])
        return one

    command("demo", "classify crops of real photographs, offline", "json")

    asking = "json", "device", "exclude", "path-column", "image-column", "bands", "value-range"
    learning = *asking, "depth", "label-column", "split-column", "group-column", "layout", "method", "space"

    train = command("train", "learn and score a classifier or a defect detector", *learning, "plots", "false-alarms")
    train.add_argument("data", nargs="+", help=f"{_SOURCES}; or a store")
    train.add_argument("--out", type=Path, metavar="MODEL", help="save the model here")
    train.add_argument("--predictions", type=Path, metavar="CSV", help="list each test image's class and prediction")
    train.add_argument("--test-fraction", type=float, help="held out of data that has no split (0.5)")
    train.add_argument("--folds", type=int, metavar="K", help="instead, score all images by K-fold cross-validation")
    train.add_argument("--seed", type=int, default=0, help="of that split (0)")
    train.add_argument("--balanced", action="store_true", help="make every class count equally, however small")
    train.add_argument("--fixed-camera", action="store_true", help="for a rig where nothing turns or changes its light")
    train.add_argument("--backbone", metavar="TIMM_NAME", help="join a pretrained network, such as resnet50.a1_in1k")

    predict = command("predict", "classify or inspect images with a saved model, as CSV", *asking, "false-alarms")
    predict.add_argument("model", type=Path, help="saved by train --out or lbptorch.save, or a Lightning .ckpt")
    predict.add_argument("images", nargs="+", help=_QUERIES)
    predict.add_argument("--out", type=Path, metavar="CSV", help="write here instead of to standard output")
    predict.add_argument("--reject", type=float, metavar="LEVEL", help="give no label above this novelty, such as 0.99")
    predict.add_argument("--window", type=int, metavar="W", help="classify each window of W × W pixels")
    predict.add_argument("--stride", type=int, metavar="S", help="from one window to the next (W)")
    predict.add_argument("--maps", type=Path, metavar="DIR", help="save each class or defect map, as PNG and TIFF")

    extract = command("extract", "describe images into a feature store", *learning)
    extract.add_argument("images", nargs="+", help=_SOURCES)
    extract.add_argument("--out", type=Path, required=True, metavar="STORE", help="run again to bring it up to date")
    extract.add_argument("--prune", action="store_true", help="allow removing more than half of the stored rows")
    extract.add_argument("--devices", type=int, help="processes on this machine; torchrun and SLURM set it")

    search = command("search", "find the stored images most like each query, as CSV", *asking, "plots")
    search.add_argument("store", type=Path, help="made by extract")
    # With "*", argparse would settle for no queries as soon as it met an option.
    search.add_argument("queries", nargs="+", help=_QUERIES).required = False
    search.add_argument("--evaluate", action="store_true", help="score the store, with each query's group left out")
    search.add_argument("-k", "--k", type=int, default=10, help="hits per query (10)")
    search.add_argument("--ranking", default="auto", help="auto, compact, class-aware, or a metric such as l1")

    export = command("export", "write a store as one table, with paths, labels and named columns", "json")
    export.add_argument("store", type=Path, help="made by extract")
    export.add_argument("--out", type=Path, required=True, metavar="FILE", help="ending in .parquet, .npy or .csv")

    reproduce = command("reproduce", "print the papers' tables beside ours", "json", "plots")
    reproduce.add_argument("data_dir", type=Path, help="holds Outex_TC_00013, Contrib_TC_00006, BarkTex, wang…, corel…")

    show = command("show", "draw an image's code maps, histograms and Lab sub-images", "bands", "value-range")
    show.add_argument("image")
    show.add_argument("--space", default="rgb", help="the colour space (rgb)")
    show.add_argument("--plots", type=Path, required=True, metavar="DIR", help="save the pictures here")

    command("lightning", "run the LightningCLI: fit, validate, test or predict, with --config")
    return main


_SHARED: dict[str, dict] = {
    "json": {"action": "store_true", "help": "print one JSON object and nothing else"},
    "device": {"help": "such as cpu or cuda:1 (CUDA if there is one)"},
    "import": {"action": "append", "metavar": "MODULE", "help": "of your own, which registers the classes in a file"},
    "method": {"default": "default", "help": "default, selected, porebski or palai; to train, also defects"},
    "false-alarms": {
        "type": float,
        "metavar": "RATE",
        "help": "the share of good images that a detector may flag (0.05)",
    },
    "space": {"help": "the colour space of --method porebski (rgb)"},
    "layout": {"help": "auto, folders, list, shards, outex, barktex, wang or corel"},
    "exclude": {"action": "append", "metavar": "PATTERN", "help": "leave out files or folders, such as '*_mask.png'"},
    **{
        f"{purpose}-column": {"metavar": "HEADER", "help": f"the column that holds the {purpose}"}
        for purpose in COLUMNS
    },
    "bands": {"type": band_numbers, "help": "of multispectral files: all, or numbers from 0 such as 3,2,1"},
    "value-range": {"type": two_numbers, "metavar": "LOW HIGH", "help": "black and white in 16-bit or float files"},
    "depth": {"type": int, "choices": (8, 16), "help": "the bits that every image is brought to (8)"},
    "plots": {"type": Path, "metavar": "DIR", "help": "save pictures here"},
}
