import pytest
from lightning import Trainer

import lbptorch as lbp

FEATURES = lbp.LBPHistogram(mapping="uniform")


def test_a_damaged_checkpoint_is_refused(textures, tmp_path):
    trainer = Trainer(accelerator="cpu", logger=False, enable_checkpointing=False, enable_progress_bar=False)
    trainer.fit(lbp.Classifier(FEATURES), lbp.FolderDataModule(textures))
    trainer.save_checkpoint(path := tmp_path / "task.ckpt")
    content = path.read_bytes()
    start = content.index(trainer.lightning_module.model.head.anchors.numpy().tobytes())
    path.write_bytes(content[:start] + bytes(400) + content[start + 400 :])
    with pytest.raises(ValueError, match="checkpoint is damaged"):
        lbp.Classifier.load_from_checkpoint(path)
