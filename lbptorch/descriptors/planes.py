"""The settings that say which planes a layer reads."""

from collections.abc import Sequence

from lbptorch._utils.checks import check_choice, check_count, per_axis
from lbptorch.color.spaces import SPACES, space_name
from lbptorch.descriptors.base import Descriptor
from lbptorch.descriptors.layer import Declaring
from lbptorch.engine.counts import Count
from lbptorch.engine.inputs import Images, channels_of
from lbptorch.engine.values import Value, plane
from lbptorch.kernels.dispatch import BACKENDS
from lbptorch.patterns.borders import BORDERS
from lbptorch.patterns.halves import check_affordable
from lbptorch.patterns.mapping import check_bins


class OnPlanes(Declaring):
    """Reads the planes of a colour space, or with ``space=None`` any number of them as they are."""

    def _set_planes(self, space: str | None, in_channels: int | None, backend: str) -> None:
        check_choice("backend", backend, BACKENDS)
        if in_channels is not None:
            check_count("in_channels", in_channels)
        self.space = None if space is None else space_name(space)
        self.in_channels, self.backend = None if in_channels is None else int(in_channels), backend

    def counts(self) -> Sequence[Count]:
        return self._counts_for(None)

    def _channels(self, images: Images) -> int | None:
        return channels_of(images) if self.space is None and self.in_channels is None else None

    def _plane(self, number: int, channels: int | None) -> Value:
        return plane(self.space, number, self.in_channels or channels)

    def _components(self, channels: int | None) -> list[str]:
        """The name of each plane."""
        if self.space is not None:
            return list(SPACES[self.space].ranges)
        if (channels := self.in_channels or channels) is None:
            raise ValueError("with space=None, give in_channels to know the histograms before the first image")
        return [str(number) for number in range(channels)]

    def _trial_channels(self) -> int | None:
        """A number of channels with which to check the settings, if the input's is not known yet."""
        return 1 if self.space is None and self.in_channels is None else None


class PlaneDescriptor(OnPlanes, Descriptor):
    """A descriptor that declares the same counts for each plane, in :meth:`counts_of`."""

    def _set_counting(self, border: str, grid: int | Sequence[int], normalize: bool) -> None:
        check_choice("border", border, BORDERS)
        self.border = border
        self._set_cells(grid, normalize)

    def _set_cells(self, grid: int | Sequence[int], normalize: bool) -> None:
        """Comes last in a constructor, since it checks all the settings."""
        self.grid, self.normalize = per_axis("grid", grid), normalize
        for count, _ in self._all_rows(self._trial_channels()):
            check_bins(count.bins)
            for code in count.codes if self.temperature is not None else ():
                check_affordable(code.mapping, len(code.values))
        self._check_keep()

    def counts_of(self, values: Value) -> list[Count]:
        """Declare the counts of one plane. The plane's name will be put before their names."""
        raise NotImplementedError

    @property
    def bins(self) -> int:
        return self._bins_for(self._trial_channels())

    def _counts_for(self, channels: int | None) -> Sequence[Count]:
        names = self._components(channels)
        by_plane = [self.counts_of(self._plane(number, channels)) for number in range(len(names))]
        shared = {"border": self.border, "grid": self.grid, "normalize": self.normalize}
        return [
            count._replace(name=f"{name} {count.name}".strip(), **shared)
            for variant in zip(*by_plane, strict=True)
            for name, count in zip(names, variant, strict=True)
        ]
