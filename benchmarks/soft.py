"""What a soft layer adds to a training step, and what ONNX costs beside the kernels."""

import tempfile
from functools import partial
from pathlib import Path

import onnxruntime
import torch
from torch import Tensor, nn
from torchvision.models import resnet18

import lbptorch as lbp
from benchmarks.measure import heading, megapixels, natural, peak_megabytes, race, race_heading, row, seconds
from benchmarks.peers import factorised_soft_histograms


def training(device: str) -> None:
    count = 8 if device == "cpu" else 64
    heading(f"Forward and backward, {count} images of 224 × 224", "layer", "ms", "of a ResNet-18 step")
    images, network = (natural(count, 224, 224) / 255).to(device), resnet18().to(device)
    optimizer, labels = torch.optim.SGD(network.parameters(), 0.01, 0.9), torch.arange(count, device=device)

    def step() -> None:
        optimizer.zero_grad()
        nn.functional.cross_entropy(network(images), labels).backward()
        optimizer.step()

    def both_ways(layer: nn.Module) -> None:
        layer(images.detach().requires_grad_()).square().sum().backward()

    whole, soft = seconds(step), {"temperature": 0.01, "learn_temperature": True}
    row("ResNet-18", 1e3 * whole, "")
    for name, layer in {
        "three RGB, uniform": lbp.LBPHistogram("rgb", "within", mapping="uniform", **soft),
        "nine RGB, uniform": lbp.LBPHistogram(mapping="uniform", **soft),
        "nine RGB, 256 bins": lbp.LBPHistogram(**soft),
        "three Lab, uniform": lbp.LBPHistogram("lab", "within", mapping="uniform", **soft),
        "LBPPool2d(8), three riu2": lbp.LBPPool2d(8, mapping="riu2", **soft),
        "LTP": lbp.LTP(**soft),
        "CLBP": lbp.CLBP(**soft),
        "ColorHistogram, 16 levels": lbp.ColorHistogram("rgb", 16, **soft),
    }.items():
        own = seconds(partial(both_ways, layer.to(device)), 0.3)
        row(name, 1e3 * own, f"{own / whole:.1%}")


def against_torch(device: str) -> None:
    race_heading("Soft histograms of 128 × 128 photos", "Mpixel/s")
    floats = (natural(32 if device == "cpu" else 512, 128, 128).to(device) / 255).requires_grad_()
    layer, peer = lbp.LBPHistogram("rgb", "within", temperature=0.02), partial(factorised_soft_histograms, floats, 0.02)
    torch.testing.assert_close(layer(floats), peer(), atol=1e-4, rtol=1e-3)
    plain = {"factorised torch": (megapixels(floats), lambda: peer().square().sum().backward())}
    race("three, with backward", megapixels(floats), lambda: layer(floats).square().sum().backward(), plain)


def in_onnx(device: str) -> None:
    heading("One image of 224 × 224 on the CPU, ms", "layer", "kernels", "plain torch", "ONNX", "its MB")
    image = natural(1, 224, 224)
    for name, make in {
        "nine hard": lbp.LBPHistogram,
        "nine soft": partial(lbp.LBPHistogram, temperature=0.02),
        "three soft, uniform": partial(lbp.LBPHistogram, "rgb", "within", mapping="uniform", temperature=0.02),
    }.items():
        run = partial(_session(make().eval(), image).run, None, {"images": image.numpy()})
        megabytes = peak_megabytes(run)  # of the first run, since a session keeps its memory
        torch.testing.assert_close(torch.from_numpy(run()[0]), make()(image))
        calls = partial(make(), image), partial(make(backend="reference"), image), run
        row(name, *[1e3 * seconds(call, 0.3) for call in calls], megabytes)


def _session(layer: nn.Module, example: Tensor) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    with tempfile.TemporaryDirectory() as folder:
        torch.onnx.export(layer, (example,), path := Path(folder, "layer.onnx"), input_names=["images"], verbose=False)
        return onnxruntime.InferenceSession(path, options)
