"""Shares a command among several processes."""

import atexit
import os
from datetime import timedelta
from typing import Any

import torch

from lbptorch._utils.checks import check_count
from lbptorch._utils.devices import CPU, chosen_device

_LONGEST_WAIT = timedelta(days=7)  # for the slowest process to finish its share; one that dies is noticed at once


def launch_processes(device: str | None, devices: int | None) -> tuple[Any, torch.device]:
    """The processes that torchrun or SLURM started, or ``devices`` started here, and this one's device.

    There are none if this one works alone.
    """
    if devices is not None:
        check_count("--devices", devices)
    cluster = _cluster()
    if (count := cluster.world_size() if cluster else devices or 1) == 1:
        return None, chosen_device(device)
    named = torch.device(device or ("cuda" if torch.cuda.is_available() else "cpu"))
    cards = torch.cuda.device_count() if named.type == "cuda" and named.index is None else 0
    if devices and 0 < cards < devices:
        raise ValueError(
            f"--devices {devices} asks for more cards than the {cards} that torch finds; give fewer, or --device cpu"
        )
    if not cards:
        chosen_device(named)  # refuses it before there are other processes
    from lightning.fabric import Fabric
    from lightning.fabric.accelerators import CPUAccelerator
    from lightning.fabric.plugins.environments import LightningEnvironment
    from lightning.fabric.strategies import DDPStrategy

    # The processes exchange only names, which needs no NCCL, and no knowledge of how they are spread over machines.
    if cluster:
        processes = DDPStrategy(CPUAccelerator(), [CPU] * count, cluster, timeout=_LONGEST_WAIT)
        processes.setup_environment()
    else:
        processes = DDPStrategy(cluster_environment=LightningEnvironment(), timeout=_LONGEST_WAIT)
        Fabric(accelerator="cpu", strategy=processes, devices=count).launch()
    atexit.register(_leave)
    if cards:
        torch.cuda.set_device(processes.local_rank % cards)
    return processes, chosen_device(device)


def _cluster() -> Any:
    """Lightning takes seconds to import, so it is asked only where a launcher has left its traces."""
    if not any(name.startswith(("TORCHELASTIC_", "SLURM_")) for name in os.environ):
        return None
    from lightning.fabric.plugins.environments import SLURMEnvironment, TorchElasticEnvironment

    kind = next((kind for kind in (TorchElasticEnvironment, SLURMEnvironment) if kind.detect()), None)
    cluster = kind and kind()
    return cluster if cluster and cluster.world_size() > 1 else None


def _leave() -> None:
    """Or Gloo's threads may abort the process as it ends."""
    if torch.distributed.is_initialized():
        torch.distributed.destroy_process_group()
