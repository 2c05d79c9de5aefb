import torch
from torch import nn

import lbptorch as lbp

FEATURES = lbp.LBPHistogram(mapping="riu2")


def test_a_network_as_features_learns_nothing_from_the_test_images(textures):
    features = nn.Sequential(FEATURES, nn.Flatten(), norm := nn.BatchNorm1d(90), frozen := nn.Dropout().eval())
    found = lbp.open_dataset(textures)
    torch.testing.assert_close(*(lbp.describe_collection(part, features)[0] for part in (found, found.subset([0, 9]))))
    assert (norm.training, frozen.training) == (True, False)
    assert not lbp.train(found, lbp.ImageClassifier(features, lbp.KNN(metric="l2"))).model.training
    assert norm.num_batches_tracked == 0
