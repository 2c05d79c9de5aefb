"""How well a detector's scores and maps tell defects from good images."""

import math

import torch
from torch import Tensor

_MOST_PIXELS = 2**24  # of all test images together; they are sorted


def pixel_step(pixels: int) -> int:
    """The step between the rows and columns that are scored, if the test images have so many pixels in all."""
    return max(math.ceil(math.sqrt(pixels / _MOST_PIXELS)), 1)


def auroc(scores: Tensor, is_defect: Tensor) -> float | None:
    """The area under the ROC curve of scores from 0 up, or None unless there are both good and defective ones."""
    from torchmetrics.functional.classification import binary_auroc  # which takes seconds, and few commands need it

    if is_defect.all() or not is_defect.any():
        return None
    # torchmetrics takes any value above 1 for a logit, and its sigmoid would tie the high ones.
    area = binary_auroc((scores / (1 + scores)).flatten().cpu(), is_defect.flatten().to("cpu", torch.bool))
    return round(float(area), 6)  # it is summed in float32


def share(is_so: Tensor) -> float | None:
    return int(is_so.sum()) / len(is_so) if len(is_so) else None
