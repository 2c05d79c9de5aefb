"""A feature store as a source, whose samples are its rows."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from lbptorch.data.collection import Collection
from lbptorch.data.items import Item
from lbptorch.data.readers.base import Reader, Sample
from lbptorch.learn.resizing import steps_of
from lbptorch.store.features import FeatureStore


class StoredRows(Reader):
    def __init__(self, store: FeatureStore) -> None:
        self._store, self.resizing = store, steps_of(store.descriptor)  # so that no model is saved as one of images

    def read(self, items: Sequence[Item], scattered: bool = False) -> Iterator[Sample]:
        return (Sample(item, self._store[item.position or 0][0].flatten()) for item in items)


def rows_as_collection(store: FeatureStore) -> Collection:
    """With the splits, groups and copies of its images, and flat features in their place."""
    store.check_whole()
    found = store.collection.with_contents(store.contents)
    items = [item._replace(path=item.name, crop=None, shard=None, position=row) for row, item in enumerate(found.items)]
    return replace(found, root=store.path, items=items, reader=StoredRows(store))
