"""``lbptorch lightning``: the stock LightningCLI."""

import sys
import warnings

from lightning.pytorch.cli import LightningCLI

from lbptorch.tasks.base import Task
from lbptorch.tasks.datamodules import ImageDataModule


def run(arguments: list[str]) -> int:
    # sys.argv stays whole, since DDP starts the other processes with it.
    warnings.filterwarnings("ignore", "LightningCLI's args parameter is intended")
    LightningCLI(
        Task,
        ImageDataModule,
        subclass_mode_model=True,
        subclass_mode_data=True,
        seed_everything_default=0,
        trainer_defaults={} if sys.stdout.isatty() else {"enable_progress_bar": False},
        parser_kwargs={"prog": "lbptorch lightning"},
        args=arguments,
    )
    return 0
