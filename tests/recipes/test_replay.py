import pytest
import torch

from multiscaledet import InputError
from multiscaledet.engine.trainer import Trainer
from multiscaledet.recipes import replay
from tests.helpers import tiny_config


def trainer_of(scenes, tmp_path, *overrides, kind="hybrid"):
    return Trainer(tiny_config(kind, f"data.root={scenes}", f"train.output_dir={tmp_path}", *overrides))


def test_each_batch_is_encoded_once_and_few_are_kept(scenes, tmp_path, monkeypatch):
    monkeypatch.setattr(replay, "_MOST_BYTES", 200_000)
    trainer = trainer_of(scenes, tmp_path, "train.repeats=3")
    subject, encoded = trainer.feed, []
    trainer.model.backbone.register_forward_hook(lambda _, images, __: encoded.append(len(images[0])))
    subject.open(0)
    for step in range(60):
        wanted = subject.source.batches[subject.index_at(step), 0.0].inputs
        assert [item["files"] for item in subject.batch(step).inputs] == [item["files"] for item in wanted]
        assert len(subject.kept) <= subject.window < 20
    assert sum(encoded) == 20 * 2
    assert {subject.index_at(step) for step in range(60)} == set(range(20))


def test_kept_maps_give_the_losses_of_the_images(scenes, tmp_path):
    trainer = trainer_of(scenes, tmp_path)
    batch = trainer.feed.source.batches[0, 0.0]
    model = trainer.model.train()
    trainer.feed.open(0)
    kept = trainer.feed.batch(0)
    torch.testing.assert_close(model(kept.inputs), model(batch.inputs), rtol=0.03, atol=0)


@pytest.mark.parametrize(("kind", "override"), [("hybrid", "model.frozen=false"), ("mfsmnet", "train.repeats=2")])
def test_layers_that_train_cannot_be_replayed(scenes, tmp_path, kind, override):
    with pytest.raises(InputError, match=r"model\.frozen=true"):
        trainer_of(scenes, tmp_path, override, kind=kind)
