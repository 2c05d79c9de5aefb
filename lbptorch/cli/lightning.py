"""Where the commands meet Lightning."""

import os
import warnings

from lightning import Fabric
from lightning.pytorch.cli import LightningCLI

from lbptorch.data.datamodules import ImageDataModule
from lbptorch.tasks.base import Task


def run(arguments: list[str]) -> int:
    # sys.argv stays whole, since DDP starts the other processes with it.
    warnings.filterwarnings("ignore", "LightningCLI's args parameter is intended")
    LightningCLI(
        Task,
        ImageDataModule,
        subclass_mode_model=True,
        subclass_mode_data=True,
        seed_everything_default=0,
        parser_kwargs={"prog": "lbptorch lightning"},
        args=arguments,
    )
    return 0


def launched_fabric(device: str | None, devices: int | None) -> Fabric:
    """Join the processes that torchrun or SLURM started, or start ``devices`` of them here."""
    nodes = int(os.environ.get("GROUP_WORLD_SIZE") or os.environ.get("SLURM_NNODES") or 1)
    processes = int(os.environ.get("WORLD_SIZE") or os.environ.get("SLURM_NTASKS") or nodes)
    fabric = Fabric(
        accelerator=device or "auto", strategy="ddp", devices=devices or processes // nodes, num_nodes=nodes
    )
    fabric.launch()
    return fabric
