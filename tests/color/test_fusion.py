"""The compiled colour conversions against their definition."""

import pytest
import torch

from lbptorch import convert_color
from lbptorch.color.fused import fused_loop
from lbptorch.color.spaces import SPACES, Space
from lbptorch.kernels.cpu.pixelwise import Loop, compute
from lbptorch.kernels.tracing.trace import traced

every_space = pytest.mark.parametrize("space", SPACES)


def is_the_definition(images, space):
    assert fused_loop(space, 3, images.dtype, "numba", images.device) is not None
    return torch.equal(convert_color(images, space).int(), convert_color(images, space, backend="reference").int())


@every_space
def test_every_8_bit_colour(space):
    keys = torch.arange(2**24, dtype=torch.int32).view(4096, 4096)
    assert is_the_definition(torch.stack([(keys >> shift).byte() for shift in (16, 8, 0)]), space)


@every_space
@pytest.mark.parametrize("dtype", [torch.uint16, torch.float32, torch.float64], ids=str)
def test_finer_colours_and_those_near_grey_black_and_white(space, dtype):
    grey, step = torch.randint(0, 65536, (1, 200, 99)), torch.randint(-2, 3, (3, 200, 99))
    levels = [torch.randint(0, 65536, (3, 200, 99)), grey + step, step, 65535 + step, (grey // 257 + step) * 257]
    images = torch.stack(levels).clamp(0, 65535)
    assert is_the_definition((images.double() / 65535 if dtype.is_floating_point else images).to(dtype), space)


@pytest.mark.parametrize("backend", ["numba", "reference"])
def test_16_bit_hues_next_to_grey_round_half_up(backend):
    blue, chroma = torch.randint(0, 65500, (300, 300)), torch.randint(1, 13, (300, 300))
    rise = torch.randint(0, 1000, (300, 300)) % (chroma + 1)
    images = torch.stack([blue + chroma, blue + rise, blue]).to(torch.uint16)
    hues = convert_color(images, "hsv", backend=backend)[0]
    assert torch.equal(hues.long(), (65535 * rise + 3 * chroma) // (6 * chroma))


def test_floats_on_both_sides_of_every_half_level():
    halves = ((torch.arange(255) + 0.5) / 255).view(torch.int32)[:, None] + torch.arange(-9, 10, dtype=torch.int32)
    assert is_the_definition(halves.view(torch.float32).expand(3, -1, -1), "rgb")


@pytest.mark.parametrize("exponent", [2.4, 1 / 3, 0.5, 2.2, 0.75, 3])
def test_powers(exponent):
    values = torch.logspace(-20, 3, 5000, dtype=torch.float64).view(1, 1, 1, -1)
    found, _ = compute(Loop(traced(lambda x: x**exponent, 1, torch.float64)), values)
    torch.testing.assert_close(found, values**exponent, rtol=2e-14, atol=0)


@pytest.mark.parametrize(
    ("name", "function"),
    [
        ("sine", torch.sin),
        ("gamma", lambda rgb: rgb**0.37),
        ("branch", lambda rgb: rgb if rgb.max() > 0 else 1 - rgb),
        ("integers", lambda rgb: ((rgb * 255).long() // 16 + 1) * 3 / 255),
    ],
)
def test_a_space_that_cannot_be_compiled_still_converts(monkeypatch, name, function):
    monkeypatch.setitem(SPACES, name, Space(function, dict.fromkeys("abc", (0, 1))))
    images = torch.rand(3, 9, 9)
    assert fused_loop(name, 3, torch.float32, "numba", images.device) is None
    assert torch.equal(convert_color(images, name), (function(images.double()) * 255).round().byte())


def test_the_first_call_may_come_under_any_mode(monkeypatch):
    monkeypatch.setitem(SPACES, "twin", SPACES["lab"])
    images = torch.rand(3, 9, 9)
    with torch.inference_mode(), torch.autocast("cpu"), torch.device("meta"):
        found = convert_color(images, "twin")
    assert torch.equal(found, convert_color(images, "lab", backend="reference"))
