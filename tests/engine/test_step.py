"""One step: its gradients, its waits and calls, fp16, and running out of memory."""

import pytest
import torch
from detectron2.engine import HookBase
from detectron2.utils.events import EventStorage

from multiscaledet import InputError, hardware
from multiscaledet.config import read_settings
from multiscaledet.engine.optimization import AveragedWeights, build_optimizer
from multiscaledet.engine.step import LossScale, apply_gradients, compute_gradients
from multiscaledet.engine.trainer import Trainer
from multiscaledet.inference.views import Views
from multiscaledet.modeling.base import BaseDetector
from multiscaledet.modeling.hybrid.detector import HybridDetector
from multiscaledet.weights.checkpoint import Checkpoint
from tests.helpers import TINY, labelled_image, model_of, tiny_config
from tests.second_device import DEVICE, Calls, second_device

INPUTS = [labelled_image([[0, 0, 60, 60], [60, 30, 126, 94]])] * 3


def model_and_optimizer(kind, *overrides, device="cpu"):
    cfg = tiny_config(kind, *overrides)
    model = model_of(cfg).train()
    hardware.place(model, torch.device(device))
    return model, build_optimizer(read_settings(cfg).optimizer, model, 2)


def trained(model):
    return [parameter for parameter in model.parameters() if parameter.requires_grad]


def test_accumulated_passes_give_the_whole_batchs_gradient():
    def gradient(images_per_pass):
        model, optimizer = model_and_optimizer("mfsmnet")
        norm = compute_gradients(model, optimizer, INPUTS, images_per_pass).values[-1]
        whole = torch.cat([parameter.grad.flatten() for parameter in trained(model)])
        torch.testing.assert_close(norm, whole.norm(), rtol=1e-4, atol=0)
        return whole

    torch.testing.assert_close(gradient(2), gradient(3), rtol=1e-3, atol=1e-5)


def test_unscaling_and_clipping_match_pytorchs():
    (ours, optimizer), (theirs, plain) = (model_and_optimizer("mfsmnet", "optimizer.name=sgd") for _ in range(2))
    norm = compute_gradients(ours, optimizer, INPUTS, 3, loss_scale=1024).values[-1].item() / 1024
    apply_gradients(optimizer, norm, norm / 3, 1024)
    sum(theirs(INPUTS).values()).backward()
    torch.nn.utils.clip_grad_norm_(theirs.parameters(), norm / 3)
    plain.step()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict(), rtol=0, atol=1e-7)


@pytest.mark.parametrize("kind", TINY)
def test_the_devices_work_never_waits(kind):
    model, optimizer = model_and_optimizer(kind, device=DEVICE)
    averaged = AveragedWeights(model)
    with second_device() as calls:
        gradients = compute_gradients(model, optimizer, INPUTS, 2)
        apply_gradients(optimizer, 20.0, 10.0)
        averaged.update(0)
    assert gradients.values.is_meta and not calls.waits


@pytest.mark.parametrize("name", ["sgd", "adamw", "muon"])
def test_the_updates_calls_do_not_grow_with_the_layers(name):
    def count(depth):
        model, optimizer = model_and_optimizer("mfsmnet", f"optimizer.name={name}", f"model.head.depth={depth}")
        for _ in range(2):  # the first makes the optimizer's state
            compute_gradients(model, optimizer, INPUTS[:1], 1)
            with Calls() as calls:
                apply_gradients(optimizer, 20.0, 10.0)
        assert not calls.waits
        return calls.operators.total()

    assert count(4) == count(1)


def trainer_of(scenes, folder, *overrides, kind="mfsmnet"):
    settings = [f"data.root={scenes}", f"train.output_dir={folder}", "train.max_iter=4", "train.precision=fp32"]
    trainer = Trainer(tiny_config(kind, *settings, *overrides))
    trainer.resume_or_load(resume=True)
    return trainer


@pytest.mark.parametrize("kind", TINY)
def test_a_whole_step_waits_once(kind, scenes, tmp_path):
    trainer = trainer_of(scenes, tmp_path, "train.device=meta", kind=kind)
    with EventStorage(), second_device() as calls:
        for _ in range(2):  # custom.py's first step encodes a batch, and its second takes kept maps
            trainer.run_step()
    trainer.folder.release()
    assert calls.waits == ["a copy to the host"] * 2


@pytest.mark.parametrize("name", ["sgd", "adamw", "muon"])
def test_an_overflow_at_the_first_step_changes_nothing_but_the_scale(name, scenes, tmp_path):
    trainer = trainer_of(scenes, tmp_path, f"optimizer.name={name}")
    trainer.loss_scale = LossScale()
    before = {key: tensor.clone() for key, tensor in trainer.model.state_dict().items()}
    trained(trainer.model)[0].register_hook(lambda gradient: gradient + (torch.inf if trainer.steps == 0 else 0))

    class Check(HookBase):
        def after_step(self):
            if trainer.steps == 1:
                torch.testing.assert_close(trainer.model.state_dict(), before, rtol=0, atol=0)
                assert not any(tensor.any() for state in trainer.optimizer.state.values() for tensor in state.values())

    trainer.register_hooks([Check()])
    trainer.train()
    final = Checkpoint.load(trainer.folder.final)
    assert final.training["scaler"] == {"scale": 2.0**15, "_growth_tracker": 3}
    assert all(tensor.isfinite().all() for state in final.training["optimizer"].values() for tensor in state.values())
    assert any(not torch.equal(tensor, before[key]) for key, tensor in final.model.items())


def limit_memory(monkeypatch, owner, method, fits):
    real = getattr(owner, method)

    def limited(self, *arguments):
        if not fits(*arguments):
            raise torch.OutOfMemoryError("CUDA out of memory")
        return real(self, *arguments)

    monkeypatch.setattr(owner, method, limited)


def test_out_of_memory_lowers_the_images_a_pass(scenes, tmp_path, monkeypatch, caplog):
    asked = trainer_of(scenes, tmp_path / "asked", "train.batch_size=4", "train.images_per_pass=1")
    asked.train()
    limit_memory(monkeypatch, BaseDetector, "batch_losses", lambda inputs: len(inputs) == 1)
    lowered = trainer_of(scenes, tmp_path / "lowered", "train.batch_size=4")
    lowered.train()
    assert "goes on with train.images_per_pass=1" in caplog.text
    torch.testing.assert_close(lowered.model.state_dict(), asked.model.state_dict(), rtol=0, atol=0)
    resumed = trainer_of(scenes, tmp_path / "lowered", "train.batch_size=4")
    resumed.folder.release()
    assert resumed.images_per_pass == 1


def test_kept_maps_move_to_the_host(scenes, tmp_path, monkeypatch):
    roomy = trainer_of(scenes, tmp_path / "roomy", kind="hybrid")
    roomy.train()
    tight = trainer_of(scenes, tmp_path / "tight", kind="hybrid")
    limit_memory(monkeypatch, HybridDetector, "encode_inputs", lambda inputs: not tight.steps or len(inputs) == 1)
    tight.train()
    assert tight.feed.on_host and tight.images_per_pass == 2
    torch.testing.assert_close(tight.model.state_dict(), roomy.model.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize(("owner", "method"), [(BaseDetector, "batch_losses"), (Views, "detect")])
def test_when_one_image_does_not_fit_it_names_the_setting(owner, method, scenes, tmp_path, monkeypatch):
    limit_memory(monkeypatch, owner, method, lambda *_: False)
    with pytest.raises(InputError, match=r"ran out of memory.*lower data\.size"):
        trainer_of(scenes, tmp_path).train()
    assert (tmp_path / "model_final.pth").exists() == (owner is Views)
