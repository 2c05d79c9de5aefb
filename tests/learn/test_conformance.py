"""What every head does, be it lbptorch's or a user's."""

import pytest
import torch
from lightning import Trainer
from samples import class_histograms
from torch.testing import assert_close

import lbptorch as lbp


@lbp.register
class NearestMean(lbp.Head):
    def __init__(self, metric: str = "intersection"):
        super().__init__("means", "is_absent")
        self.metric = metric

    def _fit(self, x, y, groups):
        sizes = y.bincount()
        self.means = x.new_zeros(len(sizes), *x.shape[1:]).index_add_(0, y, x / sizes[y, None, None])
        self.is_absent = sizes == 0

    def _scores(self, x):
        return -lbp.pairwise_distance(x, self.means, metric=self.metric).masked_fill(self.is_absent, torch.inf)


HEADS = {
    "a user's": lambda: NearestMean("l1"),
    "knn": lambda: lbp.KNN(3, "chi2"),
    "lbpcw": lambda: lbp.KNN(index=lbp.LBPCWIndex()),
    "compact": lambda: lbp.KNN(index=lbp.CompactIndex(8)),
    "class-aware": lambda: lbp.KNN(index=lbp.ClassAwareIndex(8)),
    "linear": lbp.LinearSVM,
    **{f"svm {kernel}": lambda kernel=kernel: lbp.KernelSVM(kernel) for kernel in ("intersection", "chi2", "rbf")},
    "approximate svm": lambda: lbp.KernelSVM("rbf", landmarks=30),
    "ridge": lbp.KernelRidge,
    "linear ridge": lambda: lbp.KernelRidge("linear"),
    "approximate ridge": lambda: lbp.KernelRidge(landmarks=30),
    "ridge in blocks": lambda: lbp.KernelRidge(blocks=(1, 3)),
    "gaussian": lbp.NaiveBayes,
    "multinomial": lambda: lbp.NaiveBayes("multinomial"),
    "pipeline": lambda: lbp.Pipeline([lbp.HistogramSelector(2), lbp.Hellinger(), lbp.PCAWhitening(5), lbp.LinearSVM()]),
}
every_head = pytest.mark.parametrize("name", HEADS)


def accuracy(predicted, labels):
    return (predicted == labels).double().mean().item()


def test_every_public_head_is_tested_here():
    public = (getattr(lbp, name) for name in lbp.__all__)
    heads = {kind for kind in public if isinstance(kind, type) and issubclass(kind, lbp.Head)}
    assert heads - {type(make()) for make in HEADS.values()} == {lbp.Head}


@every_head
def test_it_learns_and_survives_saving(name, tmp_path):
    (x, y), (queries, truth) = class_histograms(30), class_histograms(30)
    head = HEADS[name]().fit(x, y)
    state = {key: value.clone() for key, value in head.state_dict().items()}
    assert accuracy(head.predict(queries), truth) > 0.9
    assert_close(head.state_dict(), state, rtol=0, atol=0)
    lbp.save(head, tmp_path / "head")
    assert torch.equal(lbp.load(tmp_path / "head")(queries), head(queries))
    assert torch.equal(lbp.load(tmp_path / "head").half()(queries), head(queries))
    assert head(queries[:0]).shape == (0, 3)


@every_head
def test_a_second_fit_forgets_the_first(name):
    x, y = class_histograms(12)
    assert_close(HEADS[name]().fit(*class_histograms(9, classes=5)).fit(x, y)(x), HEADS[name]().fit(x, y)(x))


@every_head
def test_shuffled_labels_score_at_chance(name):
    (x, y), (queries, truth) = class_histograms(60, classes=5), class_histograms(200, classes=5)
    head = HEADS[name]().fit(x, y[torch.randperm(len(y))])
    assert accuracy(head.predict(queries), truth[torch.randperm(len(truth))]) == pytest.approx(0.2, abs=0.05)


@every_head
def test_a_class_of_one_an_empty_row_and_a_gap_in_the_labels(name):
    x, y = class_histograms(12)
    x[0], y = 0, torch.cat([y[:-1] * 2, torch.tensor([7])])
    scores = HEADS[name]().fit(x, y, groups=torch.arange(len(y)) // 6)(x)
    assert not scores.isnan().any()
    assert set(scores.argmax(1).tolist()) <= {0, 2, 4, 7}


@every_head
def test_bad_input_is_named(name):
    (x, y), head = class_histograms(5), HEADS[name]()
    with pytest.raises(RuntimeError, match="not fitted"):
        head(x)
    with pytest.raises(ValueError, match="needs labels"):
        head.fit(x)
    with pytest.raises(ValueError, match="wrong width"):
        head.fit(x, y)(x[:, 1:])
    with pytest.raises(ValueError, match="NaN"):
        head(x * torch.nan)


@every_head
def test_train_and_lightning_give_one_model(name, textures, tmp_path):
    features = lbp.LBPHistogram(pairs=[(0, 0), (0, 1), (1, 1), (2, 2)], mapping="riu2")
    plain = lbp.train(textures, lbp.ImageClassifier(features, HEADS[name]()), device="cpu")
    quiet = dict.fromkeys(("logger", "enable_progress_bar", "enable_model_summary"), False)
    trainer = Trainer(accelerator="cpu", max_epochs=1, default_root_dir=tmp_path, **quiet)
    trainer.fit(lbp.Classifier(features, HEADS[name]()), lbp.FolderDataModule(textures))
    loaded = lbp.Classifier.load_model(trainer.checkpoint_callback.best_model_path)
    assert_close(loaded.state_dict(), plain.model.state_dict())
    assert list(lbp.predict_files(loaded, textures)) == list(lbp.predict_files(plain.model, textures))


# The others differ from these only in how they are fitted, and an export takes seconds.
@pytest.mark.parametrize("name", [name for name in HEADS if not name.startswith(("approximate", "svm rbf", "linear"))])
def test_it_exports_for_any_batch(name, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    (x, y), queries = class_histograms(15, noise=3), class_histograms(700, noise=3)[0]
    lbp.save(HEADS[name]().fit(x, y), tmp_path / "head")
    head, any_batch = lbp.load(tmp_path / "head"), ({0: torch.export.Dim("batch")},)
    program = torch.export.export(head, (x[:2],), dynamic_shapes=any_batch).module()
    torch.onnx.export(head, (x[:2],), tmp_path / "head.onnx", dynamic_shapes=any_batch, dynamo=True, verbose=False)
    session = onnxruntime.InferenceSession(tmp_path / "head.onnx")
    for rows in (queries[:1], queries):
        (found,) = session.run(None, {session.get_inputs()[0].name: rows.numpy()})
        for scores in (program(rows), torch.from_numpy(found)):
            assert_close(scores, head(rows), atol=1e-3, rtol=1e-3)
            assert torch.equal(scores.argmax(1), head.predict(rows))
