"""Shares a command among several processes."""

import atexit
import os
from typing import Any

import torch

from lbptorch._utils.checks import check_count
from lbptorch._utils.devices import chosen_device


def launch_processes(device: str | None, devices: int | None) -> tuple[Any, torch.device]:
    """A Fabric of the processes that torchrun or SLURM started, or of ``devices`` started here, and this one's device.

    There is no Fabric for one process.
    """
    if devices is not None:
        check_count("--devices", devices)
    nodes = int(os.environ.get("GROUP_WORLD_SIZE") or os.environ.get("SLURM_NNODES") or 1)
    processes = int(os.environ.get("WORLD_SIZE") or os.environ.get("SLURM_NTASKS") or 1)
    if (devices or processes) == 1:
        return None, chosen_device(device)
    named = torch.device(device or ("cuda" if torch.cuda.is_available() else "cpu"))
    cards = torch.cuda.device_count() if named.type == "cuda" and named.index is None else 0
    if devices and 0 < cards < devices:
        raise ValueError(
            f"--devices {devices} asks for more cards than the {cards} that torch finds; give fewer, or --device cpu"
        )
    from lightning import Fabric

    # The processes exchange only names, which needs no NCCL.
    fabric = Fabric(accelerator="cpu", strategy="ddp", devices=devices or processes // nodes, num_nodes=nodes)
    if not cards:
        chosen_device(named)  # refuses it before there are other processes
    fabric.launch()
    atexit.register(torch.distributed.destroy_process_group)  # or Gloo's threads may abort the process as it ends
    if cards:
        torch.cuda.set_device(fabric.local_rank % cards)
    return fabric, chosen_device(device)
