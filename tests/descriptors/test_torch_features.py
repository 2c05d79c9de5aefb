"""The layers behave as torch's own do."""

import copy
import pickle

import pytest
import torch
from samples import random_images
from torch import nn
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing import assert_close
from torchvision.tv_tensors import Image

from lbptorch import (
    LBP,
    LBPNZ,
    ColorHistogram,
    Join,
    LBPHistogram,
    LBPPool2d,
    Pool2d,
    TextureLoss,
    lbp_histogram,
    nearest,
)

LAYERS = {
    "codes": lambda: LBP(shape="circle", mapping="uniform", border="reflect"),
    "nine": LBPHistogram,
    "lab": lambda: LBPHistogram(
        "lab", "within", radius=(1, 2), mapping=("uniform", "ri"), grid=(2, 3), keep=(7, 2, 20, 50)
    ),
    "circle": lambda: LBPHistogram(
        None, "within", shape="circle", points=12, radius=1.5, mapping="riu2", border="zeros"
    ),
    "lbpnz": LBPNZ,
    "pool": lambda: LBPPool2d(4, "hsv", mapping="riu2"),
    "join": lambda: Join([LBPHistogram("yuv", "within"), ColorHistogram("yuv")]),
    "soft": lambda: LBPHistogram("lab", "within", mapping="riu2", temperature=0.05, learn_temperature=True),
}
NORMALISED = {"mean": (0.25, 0.5, 0.125), "std": 0.5}
LAYERS["soft windows"] = lambda: Pool2d(ColorHistogram("gray", 4, temperature=0.05), 6, 4, **NORMALISED)
every_layer = pytest.mark.parametrize("name", LAYERS)
ANY_SIZE = ({0: torch.export.Dim.DYNAMIC, 2: torch.export.Dim.DYNAMIC, 3: torch.export.Dim.DYNAMIC},)


def batches():
    return [random_images(*shape, dtype=torch.float32) for shape in [(2, 3, 17, 20), (5, 3, 22, 27)]]


@pytest.fixture(autouse=True)
def _fresh_compiler():
    torch.compiler.reset()


@every_layer
def test_one_graph_serves_every_size(name):
    layer, (first, second) = LAYERS[name](), batches()
    compiled = torch.compile(layer, fullgraph=True, dynamic=True, backend="aot_eager")
    assert_close(compiled(first), layer(first))
    with torch.compiler.set_stance("fail_on_recompile"):
        assert_close(compiled(second), layer(second))


def test_inductor_trains_through_a_network():
    soft = LBPHistogram(None, "within", temperature=0.1, learn_temperature=True)
    network, loss = nn.Sequential(nn.Conv2d(3, 2, 1), soft), TextureLoss()

    def step(images):
        return loss(network(images), lbp_histogram(images[:1, :2]))

    images = batches()[0]
    gradients = [
        torch.autograd.grad(run(images), list(network.parameters()))
        for run in (step, torch.compile(step, fullgraph=True, dynamic=True))
    ]
    assert_close(*gradients, atol=1e-4, rtol=1e-3)


def test_compiled_code_still_checks_values_and_searches():
    compiled = torch.compile(lambda x: nearest(h := LBPHistogram("hsv")(x), h, 1), backend="aot_eager")
    assert compiled(batches()[0]).indices.tolist() == [[0], [1]]
    with pytest.raises(ValueError, match=r"\[0, 1\]"):
        compiled(batches()[0] * 2)


@every_layer
def test_export(name, tmp_path):
    layer, (first, second) = LAYERS[name](), batches()
    torch.export.save(torch.export.export(layer, (first,), dynamic_shapes=ANY_SIZE), tmp_path / "layer.pt2")
    assert_close(torch.export.load(tmp_path / "layer.pt2").module()(second), layer(second))


@every_layer
def test_onnx(name, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")  # which lags behind new Pythons
    layer, (first, second), sizes = LAYERS[name]().eval(), batches(), ANY_SIZE
    if name in ("codes", "pool", "join"):
        first, second = (first * 255).round().byte(), (second * 255).round().byte()
    if name in ("lab", "circle", "lbpnz", "soft"):  # any size takes ten times as long to export
        second, sizes = first.flip(3), None
    torch.onnx.export(layer, (first,), tmp_path / "layer.onnx", dynamic_shapes=sizes, dynamo=True, verbose=False)
    session = onnxruntime.InferenceSession(tmp_path / "layer.onnx")
    (found,) = session.run(None, {session.get_inputs()[0].name: second.numpy()})
    assert_close(torch.from_numpy(found), layer(second))


@every_layer
def test_autocast_layout_copies_and_deterministic_mode_change_nothing(name):
    layer, images = LAYERS[name](), batches()[0]
    expected = layer(images)
    with torch.autocast("cpu", torch.bfloat16):
        assert torch.equal(layer(images), expected)
    assert_close(layer(images.contiguous(memory_format=torch.channels_last)), expected)
    for twin in (copy.deepcopy(layer), pickle.loads(pickle.dumps(layer))):
        assert torch.equal(twin(images), expected)
    torch.use_deterministic_algorithms(True)
    try:
        assert torch.equal(layer(images), expected)
    finally:
        torch.use_deterministic_algorithms(False)


@every_layer
def test_meta_device(name):
    with torch.device("meta"):
        found = LAYERS[name]()(torch.empty(2, 3, 17, 20))
    expected = LAYERS[name]()(batches()[0])
    assert (found.shape, found.dtype, found.is_meta) == (expected.shape, expected.dtype, True)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64], ids=str)
@pytest.mark.parametrize("temperature", [None, 0.1])
def test_a_cast_network_runs_in_its_dtype(dtype, temperature):
    network = nn.Sequential(LBPHistogram("lab", temperature=temperature), nn.Flatten(), nn.Linear(2304, 2)).to(dtype)
    assert network(batches()[0].to(dtype)).dtype == dtype


def test_tracers_transforms_and_the_profiler_see_the_ops():
    layer, images = LBPHistogram("yuv"), batches()[0]
    scripted = [torch.jit.trace(lambda x: layer(x), images)] if hasattr(torch.jit, "trace") else []  # not in torch 2.16
    for traced in (make_fx(lambda x: layer(x))(images), *scripted):
        assert torch.equal(traced(images.flip(3)), layer(images.flip(3)))
    assert torch.equal(torch.vmap(layer)(images), layer(images))
    assert torch.equal(layer(Image(images)), layer(images))
    with torch.profiler.profile() as profile:
        layer(images)
    assert "lbptorch::histograms" in {event.name for event in profile.events()}


def test_repr_and_state():
    layer = LBPHistogram("hsv", radius=2, mapping="riu2")
    assert repr(layer) == "LBPHistogram(space='hsv', radius=2, mapping='riu2')"
    assert repr(LBPPool2d(8)) == "LBPPool2d(cell_size=(8, 8))"
    assert not layer.state_dict()
