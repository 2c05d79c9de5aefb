"""The commands and their options."""

import re
from argparse import ArgumentParser, Namespace, _ActionsContainer
from collections.abc import Sequence
from inspect import cleandoc
from pathlib import Path
from typing import Any

from lbptorch import __version__
from lbptorch._utils.paths import writable_folder

_SOURCES = (
    "the path or URL of a folder, of a CSV list, or of tar, zip or Parquet files, which may be a quoted pattern such "
    "as 'part-{000..099}.tar'"
)
_QUERIES = "paths or URLs of images, folders, CSV lists, or tar, zip or Parquet files"
_STORE = "the folder of a feature store, which 'lbptorch extract' made"
_ABOUT = "Classify images, search them and find defects in them, with colour Local Binary Patterns (LBP)."
_EPILOGUE = (
    "'lbptorch COMMAND --help' describes a command. The exit status is 0, or 1 if some images could not be used, or 2 "
    "if an error stopped the command."
)


def parse(arguments: Sequence[str]) -> Namespace:
    options = _parser().parse_args(_with_numbers_joined(arguments))
    given = {name: value for name, value in vars(options).items() if value is not None}
    columns = {purpose: given[f"{purpose}_column"] for purpose in _COLUMN_HOLDS if f"{purpose}_column" in given}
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
    main = ArgumentParser("lbptorch", description=_ABOUT, epilog=_EPILOGUE)
    main.add_argument("--version", action="version", version=f"lbptorch {__version__}")
    commands = main.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for declare in (_demo, _train, _predict, _extract, _search, _export, _reproduce, _show, _lightning):
        summary, _, details = cleandoc(declare.__doc__ or "").partition("\n\n")
        name, description = declare.__name__.removeprefix("_"), f"{summary} {details}"
        declare(commands.add_parser(name, help=summary, description=description))
    return main


# The docstring of each of these is its command's help.


def _demo(command: ArgumentParser) -> None:
    """Classify crops of real photographs, without any download.

    Two methods learn from the left halves of eight photos, and their accuracy on the right halves is printed.
    """
    _add_shared(command, "json")


def _train(command: ArgumentParser) -> None:
    """Fit a classifier or a defect detector, and score it.

    It learns from the training images and prints its scores on the test images. Data without a split of its own is
    split at random; after the scoring, --out then saves a model that is fitted again on all images.
    """
    add = command.add_argument
    add("data", nargs="+", help=f"the labelled images: {_SOURCES}. A feature store can be given instead")
    add("--out", type=Path, metavar="MODEL", help="save the model in this file, such as model.safetensors")
    add("--predictions", type=Path, metavar="CSV", help="write each test image's class and prediction to this file")
    add("--method", default="default", help=f"the classifier: {_METHODS}. Or defects, for a defect detector")
    add("--backbone", metavar="TIMM_NAME", help="add the features of a pretrained network, such as resnet50.a1_in1k")
    add("--balanced", action="store_true", help="make every class count equally, however few images it has")
    add("--fixed-camera", action="store_true", help="rely on the pose and the light, if they never change")
    add("--test-fraction", type=float, metavar="SHARE", help="the share of each class to test on (default: 0.5)")
    add("--folds", type=int, metavar="K", help="score all images by K-fold cross-validation instead")
    add("--seed", type=int, default=0, help="the seed of a random split (default: 0)")
    _add_shared(command, "space", "false-alarms", "plots", *_RUNNING)
    _add_reading(command, *_QUERY_READING, *_DATASET_READING)


def _predict(command: ArgumentParser) -> None:
    """Classify or inspect images with a saved model.

    It prints a row of CSV for each image: path, label, probability and novelty for a classifier, and path, label and
    score for a defect detector. Images that cannot be used are listed on standard error.
    """
    add = command.add_argument
    add("model", type=Path, help="a file from 'lbptorch train --out' or lbptorch.save, or a Lightning .ckpt file")
    add("images", nargs="+", help=_QUERIES)
    add("--out", type=Path, metavar="CSV", help="write the table to this file instead of standard output")
    add("--reject", type=float, metavar="LEVEL", help="give no label if the novelty is above this, such as 0.99")
    add("--window", type=int, metavar="W", help="classify each window of W × W pixels instead of the whole image")
    add("--stride", type=int, metavar="S", help="the pixels from one window to the next (default: W)")
    add("--maps", type=Path, metavar="DIR", help="save each image's map of classes or defects here, as PNG and TIFF")
    _add_shared(command, "false-alarms", *_RUNNING)
    _add_reading(command, *_QUERY_READING)


def _extract(command: ArgumentParser) -> None:
    """Describe images into a feature store, to search, train on or export.

    The store is a folder that holds each image's histograms. Run the command again to finish a run that was stopped,
    or to bring the store up to date: only new and changed images are described.
    """
    add = command.add_argument
    add("images", nargs="+", help=_SOURCES)
    add("--out", type=Path, required=True, metavar="STORE", help="the store's folder")
    add("--method", default="default", help=f"the method whose features are stored: {_METHODS}")
    add("--prune", action="store_true", help="allow a run that removes more than half of the stored rows")
    add("--devices", type=int, metavar="N", help="share the work among N processes; torchrun and SLURM do not need it")
    _add_shared(command, "space", *_RUNNING)
    _add_reading(command, *_QUERY_READING, *_DATASET_READING)


def _search(command: ArgumentParser) -> None:
    """Find the stored images that are most like each query.

    It prints a row of CSV for each hit: query, rank, path, label and distance. With --evaluate it takes no queries,
    and prints how often the hits of the store's own images have their class.
    """
    add = command.add_argument
    add("store", type=Path, help=_STORE)
    # With "*", argparse would settle for no queries as soon as it met an option.
    add("queries", nargs="+", help=_QUERIES).required = False
    add("--evaluate", action="store_true", help="ask with each stored image, leaving out its group and its copies")
    add("-k", "--k", type=int, default=10, help="the number of hits for each query (default: 10)")
    add(
        "--ranking",
        default="auto",
        help="compact; class-aware, which uses the labels; or a metric such as l1 or chi2, to compare the histograms "
        "exactly (default: auto, which is compact for the default method and otherwise the metric intersection)",
    )
    _add_shared(command, "plots", *_RUNNING)
    _add_reading(command, *_QUERY_READING)


def _export(command: ArgumentParser) -> None:
    """Write a feature store as one table.

    Each image is a row with its path, its label and a named column for each bin.
    """
    add = command.add_argument
    add("store", type=Path, help=_STORE)
    add("--out", type=Path, required=True, metavar="FILE", help="the file to write: .parquet, .npy or .csv")
    _add_shared(command, "json")


def _reproduce(command: ArgumentParser) -> None:
    """Print the papers' tables beside lbptorch's own results.

    It repeats the experiments of Porebski et al. and Palai et al. on whichever of their image sets it finds. Nothing
    is downloaded.
    """
    sets = "Outex_TC_00013, Contrib_TC_00006, BarkTex, wang… or corel…"
    command.add_argument("data_dir", type=Path, help=f"a folder that holds any of the folders {sets}")
    _add_shared(command, "json", "plots")


def _show(command: ArgumentParser) -> None:
    """Draw what LBP sees in one image.

    It saves the code maps, their histograms, and for a colour image its green, red, blue and yellow planes.
    """
    add = command.add_argument
    add("image", help="the path or URL of an image file")
    add("--plots", type=Path, required=True, metavar="DIR", help="save the pictures in this folder")
    add("--space", default="rgb", help="the colour space of the codes, such as hsv or lab (default: rgb)")
    _add_reading(command, "bands", "value-range")


def _lightning(command: ArgumentParser) -> None:
    """Run the LightningCLI: fit, validate, test or predict, with --config."""


def _add_shared(command: _ActionsContainer, *options: str) -> None:
    for option in options:
        command.add_argument(f"--{option}", **_SHARED[option])


def _add_reading(command: ArgumentParser, *options: str) -> None:
    _add_shared(command.add_argument_group("reading the images"), *options)


_METHODS = "default, selected (its best quarter of histograms), porebski or palai (the methods of those papers)"
_RUNNING = "json", "device", "import"
_QUERY_READING = "exclude", "bands", "value-range", "path-column", "image-column"
_DATASET_READING = "label-column", "split-column", "group-column", "layout", "depth"
_COLUMN_HOLDS = {
    "path": "each image's path",
    "label": "each image's class",
    "split": "train, val or test",
    "group": "a name for images that no split may part, such as a patient's",
    "image": "the image itself, in Parquet files or WebDataset shards",
}
_SHARED: dict[str, dict[str, Any]] = {
    "json": {"action": "store_true", "help": "print the result as one JSON object, and nothing else"},
    "device": {"help": "where the work is done, such as cpu or cuda:1 (default: CUDA if there is one)"},
    "import": {
        "action": "append",
        "metavar": "MODULE",
        "help": "first import this Python module, which registers classes of your own; may be repeated",
    },
    "plots": {"type": Path, "metavar": "DIR", "help": "save pictures of the results in this folder"},
    "space": {"help": "the colour space of --method porebski, such as hsv or lab (default: rgb)"},
    "false-alarms": {
        "type": float,
        "metavar": "RATE",
        "help": "the share of good images that a defect detector may flag (default: 0.05, or what was saved with it)",
    },
    "exclude": {
        "action": "append",
        "metavar": "PATTERN",
        "help": "leave out the files and folders that match, such as '*_mask.png'; may be repeated",
    },
    "bands": {"type": band_numbers, "help": "the bands to read from each file: all, or numbers from 0 such as 3,2,1"},
    "value-range": {
        "type": two_numbers,
        "metavar": "LOW HIGH",
        "help": "the values of black and white in 16-bit or float files, such as 0 4095 for a 12-bit camera",
    },
    "layout": {
        "help": "how the data is laid out: auto (the default), folders, list, shards, outex, barktex, wang or corel"
    },
    "depth": {"type": int, "choices": (8, 16), "help": "the bits that every image is brought to (default: 8)"},
    **{
        f"{purpose}-column": {"metavar": "HEADER", "help": f"the column that holds {content}"}
        for purpose, content in _COLUMN_HOLDS.items()
    },
}
