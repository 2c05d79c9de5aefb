"""Shares a command among several processes."""

import os
from typing import Any


def launched_fabric(device: str | None, devices: int | None) -> Any:
    """A Fabric of the processes that torchrun or SLURM started, or of ``devices`` started here. None for one."""
    nodes = int(os.environ.get("GROUP_WORLD_SIZE") or os.environ.get("SLURM_NNODES") or 1)
    processes = int(os.environ.get("WORLD_SIZE") or os.environ.get("SLURM_NTASKS") or 1)
    if (devices or processes) <= 1:
        return None
    from lightning import Fabric

    on_each_node = devices or processes // nodes
    fabric = Fabric(accelerator=device or "auto", strategy="ddp", devices=on_each_node, num_nodes=nodes)
    fabric.launch()
    return fabric
