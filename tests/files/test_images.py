import numpy as np
import pytest
import torch
from PIL import Image, ImageOps
from samples import random_images, write_image

from lbptorch import read_image
from lbptorch.data.images import find_images


@pytest.mark.filterwarnings("ignore:Palette images")
def test_ordinary_files_read_as_pillow_reads_them(data):
    files, refused = find_images(data / "formats"), []
    for name in files:
        try:
            ours = read_image(data / "formats" / name).permute(1, 2, 0).numpy()
        except ValueError as error:
            refused.append(str(error).split(": ")[0].rpartition("/")[2])
            continue
        theirs = ImageOps.exif_transpose(Image.open(data / "formats" / name))
        if theirs.mode.startswith("I"):
            assert np.array_equal(ours[..., 0], np.array(theirs)), name
        else:  # Pillow keeps 8 of 16 bits in colour
            eight_bit = ours >> 8 if ours.dtype == np.uint16 else ours
            assert np.abs(eight_bit.astype(int) - np.array(theirs.convert("RGB"))).max() <= 2, name
    assert len(files) > 100
    assert refused == ["hopper.ras", "sunraster.im1"]


@pytest.mark.parametrize(("kind", "dtype"), [(".png", torch.uint16), (".tiff", torch.uint16), (".bmp", torch.uint8)])
def test_content_decides_and_depth_is_kept(tmp_path, kind, dtype):
    image = torch.randint(0, torch.iinfo(dtype).max, (3, 5, 7)).to(dtype)
    assert torch.equal(read_image(write_image(tmp_path / "bjørk 樺.JPG", image, kind)), image)


@pytest.mark.parametrize("kind", [".jpg", ".png", ".bmp", ".tiff", ".ppm", ".webp"])
@pytest.mark.parametrize("share", [0, 0.5, 0.95])
def test_a_cut_off_file_is_refused_by_name(tmp_path, kind, share):
    path = write_image(tmp_path / f"cut{kind}", random_images(3, 99, 99))
    path.write_bytes(path.read_bytes()[: int(path.stat().st_size * share)])
    with pytest.raises(ValueError, match=rf"cut\{kind}: .*(cut off|empty)"):
        read_image(path)


def test_an_oversized_image_is_refused_from_its_header(tmp_path):
    (tmp_path / "huge.ppm").write_bytes(b"P6 40000 40000 255 " + bytes(99))
    with pytest.raises(ValueError, match="too large"):
        read_image(tmp_path / "huge.ppm")


def test_litter_and_link_loops_are_passed_over(tmp_path):
    for name in ("a/x.JPEG", "a/._x.jpg", "a/.DS_Store", "a/Thumbs.db", "__MACOSX/a/x.jpg", ".git/y.png", "notes.txt"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "a/loop").symlink_to(tmp_path)
    assert find_images(tmp_path) == ["a/x.JPEG"]
