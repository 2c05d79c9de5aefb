"""What models of images do before they describe one."""

from collections.abc import Sequence

from torch import Tensor

from lbptorch.engine.inputs import Images
from lbptorch.learn.reading import Reading
from lbptorch.learn.resizing import Step, resized


def prepare(images: Images, reading: Reading, resizing: Sequence[Step]) -> Images:
    images = reading.of_tensors(images)
    if not resizing:
        return images
    if isinstance(images, Tensor):
        return resized(images, resizing)
    return [resized(image, resizing) for image in images]
