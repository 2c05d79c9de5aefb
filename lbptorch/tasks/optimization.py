"""Optimisers and schedules for training by gradient."""

import warnings
from collections.abc import Callable, Iterable
from copy import deepcopy
from typing import Any

from torch import nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

# LightningCLI fills in a class's other arguments for parameters of these types.
MakeOptimizer = Callable[[Iterable], Optimizer]
MakeScheduler = Callable[[Optimizer], LRScheduler]


def temperatures(module: nn.Module) -> dict[str, nn.Parameter]:
    """The logarithm of each learnt temperature, by the name of its layer."""
    named = ((*name.rpartition("."), parameter) for name, parameter in module.named_parameters())
    return {layer: parameter for layer, _, name, parameter in named if name == "log_temperature"}


def parameter_groups(module: nn.Module) -> list[dict[str, Any]]:
    """Weight decay would pull a temperature toward 1, where all histograms are alike."""
    others, spared = _apart(module, module.parameters())
    return [{"params": others}] + [{"params": spared, "weight_decay": 0.0}] * bool(spared)


def regroup(saved: dict[str, Any], module: nn.Module) -> None:
    """Bring to :func:`parameter_groups` the state of an optimiser that had all parameters in one group."""
    first, *more = saved["param_groups"]
    if not more and temperatures(module) and len(first["params"]) == len(list(module.parameters())):
        others, spared = _apart(module, first["params"])
        saved["param_groups"] = [first | {"params": others}, first | {"params": spared, "weight_decay": 0.0}]


class ScheduleStart:
    """A schedule as it was made for this run.

    A checkpoint replaces it with the earlier run's, which may have ended at a rate of zero.
    """

    def __init__(self, scheduler: LRScheduler) -> None:
        self.scheduler, self.state = scheduler, deepcopy(scheduler.state_dict())
        groups = scheduler.optimizer.param_groups
        self.groups = [deepcopy({key: value for key, value in one.items() if key != "params"}) for one in groups]

    def catch_up(self) -> None:
        """Take this run's schedule as far as the restored one had come."""
        steps = self.scheduler.last_epoch - self.state["last_epoch"]
        self.scheduler.load_state_dict(self.state)
        for group, settings in zip(self.scheduler.optimizer.param_groups, self.groups, strict=True):
            group.update(settings)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*before `optimizer.step")
            for _ in range(steps):
                self.scheduler.step()


def _apart(module: nn.Module, per_parameter: Iterable[Any]) -> tuple[list[Any], list[Any]]:
    """Those that stand for other parameters, and those that stand for temperatures."""
    spared, sides = set(temperatures(module).values()), ([], [])  # type: ignore[var-annotated]
    for parameter, value in zip(module.parameters(), per_parameter, strict=True):
        sides[parameter in spared].append(value)
    return sides
