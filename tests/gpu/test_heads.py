"""Fitting on a GPU gives what the CPU does, and seldom waits for the card."""

import pytest
import torch
from samples import class_histograms, surfaces
from torch.testing import assert_close

import lbptorch as lbp

pytestmark = pytest.mark.gpu

CLASSES = 12

# How to make each, and how often its fit may wait. Learning block weights waits once for each of up to 25 steps.
FITS = {
    "ridge": (lbp.KernelRidge, 36),
    "balanced ridge": (lambda: lbp.KernelRidge("chi2", balanced=True), 36),
    "linear ridge": (lambda: lbp.KernelRidge("linear"), 36),
    "approximate ridge": (lambda: lbp.KernelRidge(landmarks=50), 42),
    "ridge in blocks": (lambda: lbp.KernelRidge(blocks=[1] * 4), 72),
    "linear svm": (lbp.LinearSVM, 36),
    "kernel svm": (lbp.KernelSVM, 36),
    "approximate svm": (lambda: lbp.KernelSVM("rbf", landmarks=50), 36),
    "naive bayes": (lbp.NaiveBayes, 16),
    "knn": (lbp.KNN, 16),
    "lbpcw": (lambda: lbp.KNN(index=lbp.LBPCWIndex()), 16),
    "compact": (lambda: lbp.KNN(index=lbp.CompactIndex(16)), 36),
    "class-aware": (lambda: lbp.KNN(index=lbp.ClassAwareIndex(16)), 60),
    "whitened": (lambda: lbp.Pipeline([lbp.Standardize(), lbp.PCAWhitening(16), lbp.NaiveBayes()]), 36),
}


def waits(standin, call):
    lbp.pairwise_distance(*torch.rand(2, 3, 4).cuda())  # the first use of a kernel checks it
    with standin.counted() as counts:
        call()
    return counts.syncs


@pytest.mark.parametrize("name", FITS)
def test_a_fit_gives_the_answers_of_the_cpu(name):
    (x, y), queries, make = class_histograms(8, CLASSES), class_histograms(4, CLASSES)[0], FITS[name][0]
    groups = torch.arange(len(y)) // 24
    found = make().fit(x.cuda(), y, groups).predict(queries.cuda())
    assert torch.equal(found.cpu(), make().fit(x, y, groups).predict(queries))


@pytest.mark.parametrize("name", FITS)
def test_a_fit_seldom_waits(standin, name):
    (x, y), (make, most) = class_histograms(8, CLASSES, noise=3), FITS[name]
    assert waits(standin, lambda: make().fit(x.cuda(), y, torch.arange(len(y)) // 24)) <= most


def test_a_fit_with_changes_and_look_alikes_seldom_waits(standin):
    x, y = class_histograms(20, 4, noise=0.3)
    x[y == 3] = x[y == 2].roll(1, 0).flip(2)
    head, changes = lbp.KernelRidge(), torch.stack([x, x.flip(2)], 1).cuda()
    assert waits(standin, lambda: head.fit(x.cuda(), y, changes=changes)) <= 90
    assert head.look_alikes is not None


@pytest.mark.parametrize("method", ["similarity", "separation", "greedy"])
def test_selection_seldom_waits(standin, method):
    x, y = class_histograms(3, CLASSES, noise=3)
    x, selector = x.view(len(x), 16, 4), lbp.HistogramSelector(method=method)
    assert waits(standin, lambda: selector.fit(x.cuda(), y)) <= 24
    assert torch.equal(selector.ranking.cpu(), lbp.HistogramSelector(method=method).fit(x, y).ranking)


def test_whitening_a_large_matrix_gives_the_axes_of_the_cpu():
    x = torch.randn(400, 300) / torch.arange(1, 301)
    assert_close(
        lbp.PCAWhitening(8).fit(x.cuda())(x.cuda()).abs().cpu(), lbp.PCAWhitening(8).fit(x)(x).abs(), atol=1e-3, rtol=0
    )


def test_a_detector_seldom_waits(standin):
    images, detector = surfaces(20, 24, 24), lbp.DefectDetector().cuda()
    detector.cells_to_keep(images[0].cuda())
    assert waits(standin, lambda: detector.fit(images.cuda())) <= 12
    assert_close(detector.threshold.cpu(), lbp.DefectDetector().fit(images).threshold, atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("dtype", [torch.uint8, torch.uint16, torch.float32], ids=str)
def test_jitter_gives_the_copies_of_the_cpu(dtype):
    images = [(torch.rand(3, 9 + n, 12) * (1 if dtype.is_floating_point else 255)).to(dtype) for n in range(4)]
    jittered = lbp.Jittered(lbp.ColorHistogram())
    assert_close(jittered([image.cuda() for image in images]).cpu(), jittered(images))


def test_jitter_seldom_waits(standin):
    images, jittered = surfaces(12, 16, 16).cuda(), lbp.Jittered(lbp.ColorHistogram())
    jittered(images[:1])
    assert waits(standin, lambda: jittered(images)) <= 6
