"""Local binary patterns on three orthogonal planes, for video and volumes."""

from collections.abc import Sequence
from functools import partial
from itertools import product

import torch
from torch import Tensor

from lbptorch.color.convert import to_levels
from lbptorch.color.normalization import Statistic
from lbptorch.descriptors.operator import OperatorDescriptor
from lbptorch.engine import run
from lbptorch.engine.checks import check_channels
from lbptorch.engine.counts import Count
from lbptorch.engine.inputs import Images
from lbptorch.engine.values import Value, plane, sampled
from lbptorch.engine.windows import Windows
from lbptorch.functional.lbp import pattern_count
from lbptorch.kernels.reference.program import finished

# A step of (rows, columns) in each plane, as one of (frames, rows, columns).
_PLANES = {"XY": lambda y, x: (0, y, x), "XT": lambda t, x: (t, 0, x), "YT": lambda t, y: (t, y, 0)}
_VALUES_AT_ONCE = 2**24


class LBPTOP(OperatorDescriptor):
    """LBP on three orthogonal planes (Zhao and Pietikäinen 2007), which describes the texture of a video or a volume.

    Each voxel gets an LBP code in the XY, the XT and the YT plane through it, and each of these has its own histogram.
    In the XT and YT planes, time runs down the rows. Only voxels that have all their neighbours are counted.

    It takes a batch (N, C, T, H, W), one clip (C, T, H, W), or a list of clips of any sizes. A mask is (H, W) for all
    frames, (T, H, W), (N, T, H, W), or a list. It gives (N, 3 × colour planes, bins) for each radius, mapping and cell.

    Args:
        space: The colour space whose planes are compared, by its name in :func:`convert_color`. None takes the channels
            as they are.
        points: The number of neighbours, P: one number, or one for each radius. The square has 8.
        radius: The distance of the neighbours, which is the same in pixels and in frames. Several radii give histograms
            for each.
        shape: Whether the neighbours lie on a ``"square"`` or on a ``"circle"``.
        mapping: How codes become bins: ``"none"``, ``"uniform"``, ``"riu2"`` or ``"ri"``, as in :func:`lbp_codes`.
            Several mappings give histograms for each.
        grid: The (rows, columns) of cells in each frame, or one number for both. A cell lasts through the whole clip.
        normalize: Whether each histogram is scaled to sum 1. Otherwise it holds numbers of pixels.
        in_channels: With ``space=None``, how many channels the images have. ``names`` and ``out_features`` need it.
        keep: The positions of the histograms to compute, or None for all. See :meth:`Descriptor.select`.
        mean: If float images come as ``(image - mean) / std``, give both, and the layer undoes that.
        std: The standard deviation that goes with ``mean``.
        check_values: Whether NaN, infinity and floats far outside [0, 1] are refused. The check waits for a GPU.
        backend: The kernels that do the work: ``"auto"``, ``"numba"``, ``"triton"`` or ``"reference"``.

    Example:
        >>> import torch
        >>> import lbptorch
        >>> layer = lbptorch.LBPTOP(mapping="uniform")
        >>> layer(torch.rand(2, 3, 10, 16, 16)).shape, layer.names
        (torch.Size([2, 3, 59]), ['Y XY', 'Y XT', 'Y YT'])
    """

    _image_axes = 4

    def __init__(
        self,
        space: str | None = "gray",
        *,
        points: int | Sequence[int] = 8,
        radius: float | Sequence[float] = 1,
        shape: str = "square",
        mapping: str | Sequence[str] = "none",
        grid: int | Sequence[int] = (1, 1),
        normalize: bool = True,
        in_channels: int | None = None,
        keep: Sequence[int] | None = None,
        mean: Statistic = None,
        std: Statistic = None,
        check_values: bool = True,
        backend: str = "auto",
    ) -> None:
        super().__init__(keep, mean=mean, std=std, check_values=check_values)
        self._set_planes(space, in_channels, backend)
        self._set_operator("within", points, radius, shape, mapping, "valid")
        self._set_cells(grid, normalize)

    @property
    def is_declared(self) -> bool:
        return False

    def _histograms(self, clips: Images, mask: Images | None, windows: Windows | None, checks: bool) -> Tensor:
        if not isinstance(clips, Tensor):
            if not isinstance(clips, (list, tuple)) or not clips or (mask is not None and len(mask) != len(clips)):
                raise ValueError("LBPTOP takes a tensor or a list of them, and then one mask for each or none")
            masks = [None] * len(clips) if mask is None else mask
            return torch.stack([self._histograms(*one, windows, checks) for one in zip(clips, masks, strict=True)])
        if clips.ndim == 4:
            return self._histograms(clips[None], mask, windows, checks)[0]
        reach = self._reach()
        if clips.ndim != 5 or clips.shape[2] <= 2 * reach:
            raise ValueError(
                f"LBPTOP takes (N, C, T, H, W) or (C, T, H, W) of at least {2 * reach + 1} frames, "
                f"got {tuple(clips.shape)}"
            )
        selected = None if mask is None else _mask_like(mask, clips)
        counts = [
            self._of_clip(clip, None if selected is None else selected[n], windows, checks)
            for n, clip in enumerate(clips)
        ]
        return finished(torch.stack(counts), (self.normalize,))

    def _of_clip(self, clip: Tensor, mask: Tensor | None, windows: Windows | None, checks: bool) -> Tensor:
        """The counts of one clip. Each frame is passed as an image whose channels are the frames around it."""
        reach, length, totals = self._reach(), clip.shape[1], []
        step = max(_VALUES_AT_ONCE // clip[:, 0].numel(), 4 * reach)
        for first in range(reach, length - reach, step):
            last = min(first + step, length - reach)
            frames = clip[:, first - reach : last + reach].transpose(0, 1)
            frames = frames if self.space is None else to_levels(frames, self.space, self.backend, checks)
            if self.space is None:
                check_channels(frames.shape[1:], expected=[self.in_channels] if self.in_channels else [])
            around = frames.contiguous().unfold(0, 2 * reach + 1, 1).permute(0, 4, 1, 2, 3).flatten(1, 2)
            selected = None if mask is None else mask[first:last]
            totals.append(run.histograms(self._text(frames, checks), around, selected, self.backend, windows).sum(0))
        return torch.stack(totals).sum(0)

    def _reach(self) -> int:
        return max(pattern.margin for pattern in self._patterns(self._trial_channels()))

    def _counts_for(self, channels: int | None) -> Sequence[Count]:
        names, reach, counts = self._components(channels), self._reach(), []

        def voxel(channel: int, name: str, rows: int, columns: int) -> Value:
            frames, *steps = _PLANES[name](rows, columns)
            return plane(None, (reach + frames) * len(names) + channel).at(*steps)

        for pattern in self._patterns(channels):
            for channel, name in product(range(len(names)), _PLANES):
                centre, near = voxel(channel, name, 0, 0), partial(voxel, channel, name)
                count = pattern_count(pattern, [sampled(near, one) >= centre for one in pattern.samples], centre)
                name = f"{names[channel]}{self._variant_name(pattern)} {name}"
                counts.append(count._replace(name=name, margin=reach, grid=self.grid, normalize=False))
        return counts


def _mask_like(mask: Images, clips: Tensor) -> Tensor:
    planes = mask if isinstance(mask, Tensor) else torch.stack(list(mask))
    planes, shape = planes.squeeze(1) if planes.ndim == 5 else planes, (clips.shape[0], *clips.shape[2:])
    if planes.shape not in (shape, shape[1:], shape[2:]):
        raise ValueError(
            f"the mask must have the shape {shape}, or its last three or two sizes; got {tuple(planes.shape)}"
        )
    return planes.expand(shape)
