"""Whole classifiers, from images to scores. The conformance test exports every head."""

import pytest
import torch
from torch.testing import assert_close

import lbptorch as lbp

ANY_SIZE = (dict.fromkeys((0, 2, 3), torch.export.Dim.DYNAMIC),)


def small():
    return lbp.LBPHistogram("rgb", [(0, 0), (0, 1), (2, 2)], mapping="riu2")


MODELS = {
    # All its histograms take minutes to export. The first of these is empty for small images.
    "default": lambda: lbp.ImageClassifier(lbp.color_texture().select(["Y r=7 contrast", "U", "R,G,B", 31])),
    "selected": lambda: lbp.ImageClassifier(small(), lbp.KNN(), lbp.HistogramSelector(2)),
    "backbone": lambda: lbp.ImageClassifier(
        lbp.WithBackbone(lbp.Backbone("test_resnet", 32, pretrained=False), small())
    ),
}


@pytest.mark.parametrize("name", MODELS)
def test_any_batch_and_size_gives_the_same_labels(name, textures, photo, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    result = lbp.train(textures, MODELS[name](), device="cpu")
    model, images = result.model, torch.stack([image for image, _ in result.data])
    example = (images[:2].contiguous(),)
    torch.export.save(torch.export.export(model, example, dynamic_shapes=ANY_SIZE), tmp_path / "model.pt2")
    program = torch.export.load(tmp_path / "model.pt2").module()
    torch.onnx.export(model, example, tmp_path / "model.onnx", dynamic_shapes=ANY_SIZE, optimize=False, verbose=False)
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    least = 30 if name == "default" and torch.__version__ < "2.10" else 17  # as docs/deployment.md says
    for batch in (images, images[::3, :, :least, :40], photo[None]):
        (found,) = session.run(None, {session.get_inputs()[0].name: batch.numpy()})
        for scores in (program(batch), torch.from_numpy(found)):
            assert torch.equal(scores.argmax(1), model.predict(batch))
            assert_close(scores, model(batch), atol=0.02, rtol=0)


def test_scaling_that_depends_on_the_values_is_refused():
    images = torch.randint(256, (2, 3, 9, 9))
    model = lbp.ImageClassifier(small()).fit(images.byte(), [0, 1])
    with pytest.raises(ValueError, match="cannot be exported"):
        torch.export.export(model, ((images * 257).to(torch.uint16),))


def test_a_model_that_crops_is_exported_for_one_size(tmp_path):
    model = lbp.ImageClassifier(torch.nn.Identity(), torch.nn.Identity(), resizing=[["CenterCrop", [4, 4]]]).eval()
    images = torch.rand(5, 3, 9, 12)
    program = torch.export.export(model, (images[:2],), dynamic_shapes=({0: torch.export.Dim.DYNAMIC},))
    assert torch.equal(program.module()(images), model(images))
    with pytest.raises(Exception, match="exported for one size"):
        torch.onnx.export(model, (images,), tmp_path / "model.onnx", dynamic_shapes=ANY_SIZE, dynamo=True)
