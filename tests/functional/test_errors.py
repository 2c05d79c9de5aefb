"""Bad input gets an error that names the cause."""

import pytest
import torch

import lbptorch as lbp

IMAGES, ROWS = torch.rand(2, 3, 16, 16), torch.rand(4, 2, 5)
NAN = IMAGES.where(IMAGES < 0.9, torch.nan)
CASES = [
    (r"shape \(N, C, H, W\)", lambda: lbp.LBPHistogram()(IMAGES[0, 0])),
    ("for each image in a list", lambda: lbp.LBPHistogram()([IMAGES])),
    ("must be a tensor", lambda: lbp.LBPHistogram()(IMAGES.numpy())),
    ("list of images is empty", lambda: lbp.LBPHistogram()([])),
    ("HWC", lambda: lbp.LBPHistogram()(IMAGES.movedim(1, -1))),
    ("HWC", lambda: lbp.lbp_histogram(IMAGES[0].movedim(0, -1))),
    ("needs 3 channels", lambda: lbp.LBPHistogram("lab")(IMAGES[:, :2])),
    ("in_channels=4", lambda: lbp.LBPHistogram(None, in_channels=4)(IMAGES)),
    ("give in_channels", lambda: lbp.LBPHistogram(None).out_features),
    ("dtype uint8, uint16 or float", lambda: lbp.LBPHistogram()(IMAGES.long())),
    ("unknown colour space 'cmyk'", lambda: lbp.LBPHistogram("cmyk")),
    ("unknown pairs", lambda: lbp.LBPHistogram(pairs="some")),
    ("pairs must be", lambda: lbp.LBPHistogram(pairs=(0, 1))),
    (r"pair \(0, 3\)", lambda: lbp.LBPHistogram(pairs=[(0, 3)])),
    ("unknown mapping", lambda: lbp.LBP(mapping="ror")),
    ("unknown border", lambda: lbp.lbp_codes(IMAGES, border="same")),
    ("unknown shape", lambda: lbp.lbp_codes(IMAGES, shape="oval")),
    ("unknown backend", lambda: lbp.lbp_codes(IMAGES, backend="c")),
    ("square has 8 points", lambda: lbp.LBP(points=16)),
    ("radius must be a positive", lambda: lbp.LBP(radius=0)),
    ("one per radius", lambda: lbp.LBPHistogram(points=(8, 8), radius=(1, 2, 3))),
    ("at most 63 points", lambda: lbp.LBP(shape="circle", points=64)),
    ("at most 24 points", lambda: lbp.LBP(shape="circle", points=32, mapping="ri")),
    ("16777216 bins", lambda: lbp.LBPHistogram(shape="circle", points=24)),
    ("soft histogram with mapping='none'", lambda: lbp.LBPHistogram(shape="circle", points=16, temperature=1)),
    ("temperature must be a positive", lambda: lbp.LBPHistogram(temperature=0)),
    ("needs a temperature", lambda: lbp.LBPHistogram(straight_through=True)),
    ("too small", lambda: lbp.LBPHistogram()(IMAGES[..., :2, :])),
    ("too small", lambda: lbp.lbp_histogram(IMAGES, grid=(15, 1))),
    ("too small", lambda: lbp.LBPPool2d(17)(IMAGES)),
    ("too small", lambda: lbp.lbp_codes(IMAGES, radius=16, border="reflect")),
    ("at most 2147483647 pixels", lambda: lbp.lbp_histogram(torch.zeros(1).expand(1, 50_000, 50_000))),
    ("mask must have the shape", lambda: lbp.lbp_histogram(IMAGES, torch.ones(14, 14))),
    ("NaN", lambda: lbp.lbp_codes(NAN)),
    ("NaN", lambda: lbp.LBPHistogram()(NAN)),
    ("NaN", lambda: lbp.LBPHistogram(temperature=0.1)(NAN)),
    ("infinite", lambda: lbp.lbp_histogram(IMAGES / 0)),
    (r"range \[0, 1\]", lambda: lbp.LBPHistogram("lab")(IMAGES * 255)),
    (r"range \[0, 1\]", lambda: lbp.LBPHistogram("hsv", temperature=0.1)(IMAGES - 0.5)),
    ("has fractions", lambda: lbp.LBPHistogram()(IMAGES, IMAGES[:, 0])),
    ("has fractions", lambda: lbp.LBPPool2d(4, temperature=0.1)(list(IMAGES), list(IMAGES[:, 0]))),
    ("both the mean and the std", lambda: lbp.LBP(mean=0.5)),
    ("std must be a positive", lambda: lbp.LTP(mean=0.5, std=(1, 0, 1))),
    ("mean has 2 numbers", lambda: lbp.LTP(mean=(0, 0), std=(1, 1, 1))),
    ("are for 3 channels", lambda: lbp.LTP(mean=(0, 0, 0), std=1)(IMAGES[:, :1])),
    ("and any mean and std too", lambda: lbp.LTP(mean=124, std=58)(IMAGES - 0.5)),
    ("not to both", lambda: lbp.Join([lbp.LTP(mean=0, std=1)], mean=0, std=1)),
    ("only one mean", lambda: lbp.WithTexture(torch.nn.Flatten(), lbp.LTP(mean=0, std=1), mean=0, std=2)),
    ("their input_shape", lambda: lbp.WithTexture(torch.nn.Conv2d(1, 1, 1), lbp.LTP()).out_features),
    ("soft histogram with mapping='none'", lambda: lbp.CSLBP(shape="circle", points=20, temperature=1)),
    ("pass images through a layer", lambda: lbp.TextureLoss()(IMAGES, IMAGES)),
    ("pass images through a layer", lambda: lbp.TextureLoss()(IMAGES[0], IMAGES[1])),
    ("pass images through a layer", lambda: lbp.TextureLoss()(*(IMAGES * 255).byte())),
    ("a table of one for each cell", lambda: lbp.pairwise_distance(ROWS, ROWS, weights=torch.ones(7, 7))),
    ("no histogram 'Y,Y'", lambda: lbp.LBPHistogram().select(["Y,Y"])),
    ("unknown metric", lambda: lbp.pairwise_distance(ROWS, ROWS, metric="cosine")),
    ("negative", lambda: lbp.pairwise_distance(-ROWS, ROWS)),
    ("negative", lambda: lbp.nearest(ROWS, -ROWS, 1, metric="chi2")),
    ("negative", lambda: lbp.Index().fit(-ROWS)),
    ("NaN", lambda: lbp.nearest(NAN, IMAGES, 1, metric="l2")),
    ("differ in width", lambda: lbp.pairwise_distance(ROWS, ROWS[..., :4])),
    ("as many weights", lambda: lbp.pairwise_distance(ROWS, ROWS, weights=[1, 2, 3])),
    ("beyond the gallery", lambda: lbp.nearest(ROWS, ROWS, 5)),
    ("one of which is left out", lambda: lbp.nearest(ROWS, ROWS, 4, exclude=[0, 1, 2, 3])),
    ("exclude must hold", lambda: lbp.nearest(ROWS, ROWS, 1, exclude=[0, 1, 2, 4])),
    ("not fitted", lambda: lbp.KNN()(ROWS)),
    ("not fitted", lambda: lbp.ImageClassifier()(IMAGES)),
    ("not fitted", lambda: lbp.HistogramSelector()(ROWS)),
    ("not fitted", lambda: lbp.Index().search(ROWS, 1)),
    ("wrong width", lambda: lbp.LinearSVM().fit(ROWS, [0, 0, 1, 1])(ROWS[:, :1])),
    ("as many labels", lambda: lbp.KNN().fit(ROWS, [0, 1])),
    ("labels must be", lambda: lbp.KNN().fit(ROWS, ["a", "b", "a", "b"])),
    ("labels must be", lambda: lbp.KNN().fit(ROWS, [-1, 0, 1, 1])),
    ("needs labels", lambda: lbp.NaiveBayes().fit(ROWS)),
    ("histograms of LBPNZ", lambda: lbp.LBPCWIndex().fit(ROWS, [0, 0, 1, 1])),
    ("at least two images", lambda: lbp.histogram_scores(ROWS, [0, 1, 2, 3])),
]


@pytest.mark.parametrize(("message", "call"), CASES, ids=[message for message, _ in CASES])
def test_the_cause_is_named(message, call):
    with pytest.raises((ValueError, TypeError, RuntimeError), match=message):
        call()


def test_a_named_back_end_that_cannot_run_raises(monkeypatch):
    from lbptorch.kernels.dispatch import choose_backend

    monkeypatch.delenv("TRITON_INTERPRET", raising=False)
    with pytest.raises(RuntimeError, match="backend='triton' needs"):
        choose_backend.__wrapped__("triton", torch.device("cpu"))
    with pytest.raises(RuntimeError, match="needs CPU tensors"):
        choose_backend("numba", torch.device("cuda"))
