"""``lbptorch lightning``: the LightningCLI."""

import sys
import warnings
from functools import partial

from lightning.pytorch.cli import LightningArgumentParser, LightningCLI, LRSchedulerTypeTuple, instantiate_class
from torch.optim import Optimizer

from lbptorch.tasks.base import Task
from lbptorch.tasks.datamodules import ImageDataModule


class _CLI(LightningCLI):
    """Hands ``--optimizer`` and ``--lr_scheduler`` to the task. The stock way would also decay its temperatures."""

    def add_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        parser.add_optimizer_args((Optimizer,))
        parser.add_lr_scheduler_args(LRSchedulerTypeTuple)

    def after_instantiate_classes(self) -> None:
        for option, part in ("optimizer", "optimizer"), ("lr_scheduler", "scheduler"):
            if settings := self.config_init[str(self.subcommand)].get(option):
                if getattr(self.model, part, None) is not None:
                    raise ValueError(f"give either --{option} or --model.{part}")
                setattr(self.model, part, partial(instantiate_class, init=settings))


def run(arguments: list[str]) -> int:
    # sys.argv stays whole, since DDP starts the other processes with it.
    warnings.filterwarnings("ignore", "LightningCLI's args parameter is intended")
    _CLI(
        Task,
        ImageDataModule,
        subclass_mode_model=True,
        subclass_mode_data=True,
        seed_everything_default=0,
        trainer_defaults={} if sys.stdout.isatty() else {"enable_progress_bar": False},
        parser_kwargs={"prog": "lbptorch lightning"},
        auto_configure_optimizers=False,
        args=arguments,
    )
    return 0
