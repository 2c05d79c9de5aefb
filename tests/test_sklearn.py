import pickle

import numpy as np
import pytest
import torch
from PIL import Image
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline

import lbptorch as lbp
from lbptorch.sklearn import LBPClassifier, LBPTransformer

FEATURES = lbp.LBPHistogram(mapping="uniform")


@pytest.fixture
def paths(textures):
    return sorted(textures.glob("*/*"))


@pytest.fixture
def labels(paths):
    return [path.parent.name for path in paths]


def test_every_form_of_image_gives_the_descriptors_histograms(paths):
    tensors = [lbp.read_image(path) for path in paths]
    arrays = np.stack([np.asarray(Image.open(path)) for path in paths])
    mixed = [paths[0], arrays[1], arrays[2, ..., 0], Image.open(paths[3]).convert("L"), *map(str, paths[4:])]
    for images in (paths, arrays, arrays[..., 0], arrays / 255, tensors, mixed, np.array(paths)[:, None]):
        assert (LBPTransformer(FEATURES).fit_transform(images) == FEATURES(tensors).flatten(1).numpy()).all()


def test_columns_are_named_and_hold_no_padding(paths):
    transformer = LBPTransformer(lbp.Join([FEATURES, lbp.LBPHistogram("gray", mapping="riu2")]))
    names, rows = transformer.get_feature_names_out(), transformer.transform(paths[:2])
    assert (rows.shape, len(set(names)), names[-1]) == ((2, 9 * 59 + 10), 9 * 59 + 10, "gray Y,Y bin 9")
    assert rows[:, -10:].sum(1) == pytest.approx(1)


@pytest.mark.parametrize("names", [["oak", "elm", "ash"], [10, -3, 7], [True, False, False]])
def test_the_classifier_is_an_image_classifier_with_any_labels(paths, names):
    y, tensors = np.repeat(names, 9), [lbp.read_image(path) for path in paths]
    classes, numbers = np.unique(y, return_inverse=True)
    expected = lbp.ImageClassifier(FEATURES).fit(tensors[::2], numbers[::2].tolist()).probabilities(tensors)
    fitted = pickle.loads(pickle.dumps(clone(LBPClassifier(FEATURES)).fit(paths[::2], y[::2])))
    torch.testing.assert_close(torch.from_numpy(fitted.predict_proba(paths)).float(), expected)
    assert (fitted.predict(paths) == classes[expected.argmax(1)]).all()
    assert fitted.decision_function(paths).ndim == min(len(classes) - 1, 2)
    assert len(fitted.get_feature_names_out()) == 9 * 59


def test_in_pipelines_searches_and_cross_validation(paths, labels):
    pipeline = make_pipeline(LBPTransformer(), KNeighborsClassifier(1, p=1))
    search = GridSearchCV(pipeline, {"lbptransformer__features": [lbp.ColorHistogram("gray", 2), FEATURES]}, cv=3)
    assert search.fit(paths, labels).best_index_ == 1
    assert cross_val_score(LBPClassifier(FEATURES, head := lbp.KNN()), paths, labels, cv=3).mean() > 0.8
    assert not hasattr(LBPClassifier(FEATURES, head).fit(paths, labels), "predict_proba")
    assert not head.is_fitted


def test_mistakes(paths, labels, tmp_path):
    with pytest.raises(NotFittedError):
        LBPClassifier().predict(paths)
    with pytest.raises(ValueError, match=r"gone\.png"):
        LBPTransformer(FEATURES).transform([paths[0], tmp_path / "gone.png"])
    with pytest.raises(ValueError, match=r"\(H, W\) or \(H, W, C\)"):
        LBPTransformer(FEATURES).transform(np.zeros((4, 100), np.uint8))
    with pytest.raises(ValueError, match="inconsistent numbers"):
        LBPClassifier(FEATURES).fit(paths, labels[1:])
