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


def sparing_temperatures(make: MakeOptimizer, module: nn.Module) -> Optimizer:
    """An optimiser of all parameters. Weight decay would pull a temperature toward 1, where histograms are alike."""
    parameters, spared = list(module.parameters()), set(temperatures(module).values())
    if not spared:
        return make(parameters)

    def groups(per_parameter: list[Any], settings: dict[str, Any]) -> list[dict[str, Any]]:
        pairs = list(zip(parameters, per_parameter, strict=True))
        others = [value for parameter, value in pairs if parameter not in spared]
        own = [value for parameter, value in pairs if parameter in spared]
        return [settings | {"params": others}, settings | {"params": own, "weight_decay": 0.0}]

    def regroup(optimizer: Optimizer, saved: dict[str, Any]) -> None:
        """Checkpoints of release 0.3 have all parameters in one group."""
        first, *more = saved["param_groups"]
        if not more and len(optimizer.param_groups) == 2:
            saved["param_groups"] = groups(first["params"], first)

    optimizer = make(groups(parameters, {}))
    optimizer.register_load_state_dict_pre_hook(regroup)
    return optimizer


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
