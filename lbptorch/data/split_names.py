"""The words by which folders and lists name their training, validation and test images."""

import re

from lbptorch.data.collection import UNLABELLED

_WORDS = {
    **dict.fromkeys(("train", "training", "trainval", "xtrain"), "train"),
    **dict.fromkeys(("val", "valid", "validate", "validation", "xval", "dev", "eval", "evaluation"), "val"),
    **dict.fromkeys(("test", "testing", "xtest", "holdout", "heldout"), "test"),
    **dict.fromkeys(("pred", "predict", "prediction", "unlabeled", "unlabelled"), UNLABELLED),
}
_FILLER = re.compile(r"(?:data|set|images?|imgs?|split)*$")


def split_name(text: str) -> str | None:
    """The split of a name that says nothing else, such as ``Training_set`` or ``train2017``."""
    split, others = split_among_words(text)
    return None if others else split


def split_among_words(text: str) -> tuple[str | None, tuple[str, ...]]:
    """The split that one word of a name such as ``seg_train`` stands for, and the other words."""
    words = [_FILLER.sub("", word.lower()) for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|[^\W\d_]+", text)]
    splits = {_WORDS[word] for word in words if word in _WORDS}
    splits -= {"val"} if "train" in splits else set()  # as in "train_val"
    return splits.pop() if len(splits) == 1 else None, tuple(word for word in words if word and word not in _WORDS)
