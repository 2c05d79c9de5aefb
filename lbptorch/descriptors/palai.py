"""The descriptors of Palai et al. Grey LBP, their other baseline, is ``LBPHistogram("gray")``."""

from collections.abc import Sequence

from torch import Tensor

from lbptorch._utils.checks import check_number
from lbptorch.color.convert import to_levels
from lbptorch.color.normalization import Statistic
from lbptorch.color.spaces import HALF_LEVEL
from lbptorch.descriptors.lbp import LBPHistogram
from lbptorch.engine.inputs import Images, map_to_rows
from lbptorch.engine.windows import Windows
from lbptorch.functional.saliency import saliency_map


class LBPNZ(LBPHistogram):
    """(N, 4, 256): LBP on the green, red, blue and yellow sides of Lab, at non-zero centres only.

    a* and b* are rounded, and each plane holds the magnitudes on one side of zero, so a grey pixel is in none
    and a grey image gives zeros. :class:`LBPCWIndex` is defined on counts: use ``normalize=False`` for it.

    >>> LBPNZ().names
    ['green', 'red', 'blue', 'yellow']
    """

    def __init__(
        self,
        *,
        points: int | Sequence[int] = 8,
        radius: float | Sequence[float] = 1,
        shape: str = "square",
        mapping: str = "none",
        border: str = "valid",
        grid: int | Sequence[int] = (1, 1),
        temperature: float | None = None,
        learn_temperature: bool = False,
        lean: float = HALF_LEVEL,
        straight_through: bool = False,
        normalize: bool = True,
        keep: Sequence[int] | None = None,
        mean: Statistic = None,
        std: Statistic = None,
        check_values: bool = True,
        backend: str = "auto",
    ) -> None:
        super().__init__(
            "lab_sides", "within", points=points, radius=radius, shape=shape, mapping=mapping, border=border,
            grid=grid, skip_zero=True, temperature=temperature, learn_temperature=learn_temperature, lean=lean,
            straight_through=straight_through, normalize=normalize, keep=keep, mean=mean, std=std,
            check_values=check_values, backend=backend,
        )  # fmt: skip

    def _pair_name(self, centre: str, neighbours: str) -> str:
        return neighbours


class LBPSM(LBPHistogram):
    """(N, 1, 256): grey LBP over the pixels whose :func:`saliency_map` is at least ``threshold`` times its mean."""

    def __init__(
        self,
        threshold: float = 1.0,
        *,
        normalize: bool = True,
        keep: Sequence[int] | None = None,
        mean: Statistic = None,
        std: Statistic = None,
        check_values: bool = True,
        backend: str = "auto",
    ) -> None:
        super().__init__(
            "gray", normalize=normalize, keep=keep, mean=mean, std=std, check_values=check_values, backend=backend
        )
        check_number("threshold", threshold)
        self.threshold = threshold

    @property
    def is_declared(self) -> bool:
        return False

    def _histograms(self, images: Images, mask: Images | None, windows: Windows | None, checks: bool) -> Tensor:
        return map_to_rows(lambda batch, selected: self._of_salient(batch, selected, windows, checks), images, mask)

    def _of_salient(self, batch: Tensor, mask: Tensor | None, windows: Windows | None, checks: bool) -> Tensor:
        grey = to_levels(batch, "gray", self.backend, checks)
        salient = saliency_map(grey)[:, 0] >= self.threshold
        return super()._histograms(grey, salient if mask is None else salient & mask, windows, checks)
