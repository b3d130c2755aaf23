"""Step 2, in MMDetection's environment: its trainer writes a checkpoint of each detector, whose answers are saved."""

import argparse
import itertools
from pathlib import Path
from typing import Any

import mmcv
import torch
from mmcv.ops import soft_nms
from mmengine import Config
from mmengine.runner import Runner
from mmengine.structures import InstanceData

from .gates import backward
from .references import REFERENCES
from .spread import spread_outputs

MMCV_VERSION, mmcv.__version__ = mmcv.__version__, "2.1.0"  # mmdet 3.3 refuses to import beside 2.2, but works with it

import mmdet  # noqa: E402
from mmdet.structures import DetDataSample  # noqa: E402


def short_run(name: str, coco: Path, folder: Path, seed: int) -> Runner:
    """The reference config, with its model untouched, for two steps on small images."""
    cfg = Config.fromfile(Path(mmdet.__file__).parent / ".mim/configs" / REFERENCES[name])
    cfg.model.backbone.init_cfg = None
    cfg.train_dataloader.update(batch_size=1, num_workers=0, persistent_workers=False)
    cfg.train_dataloader.dataset.update(data_root=str(coco), indices=2)
    next(stage for stage in cfg.train_dataloader.dataset.pipeline if stage.type == "Resize").scale = (192, 128)
    cfg.train_cfg.max_epochs = 1
    cfg.default_hooks.checkpoint.save_optimizer = name == "atss"  # once is enough: it doubles the file
    cfg.update(dict.fromkeys(["val_cfg", "val_dataloader", "val_evaluator"]))
    cfg.update(work_dir=str(folder / name), log_level="ERROR", randomness={"seed": seed})
    return Runner.from_cfg(cfg)


def prepare(model: Any, batch: list[dict[str, torch.Tensor]]) -> dict[str, Any]:
    samples = [
        DetDataSample(
            metainfo={"img_shape": item["bgr"].shape[1:], "ori_shape": item["bgr"].shape[1:], "scale_factor": (1, 1)},
            gt_instances=InstanceData(bboxes=item["boxes"], labels=item["classes"]),
        )
        for item in batch
    ]
    return model.data_preprocessor({"inputs": [item["bgr"] for item in batch], "data_samples": samples})


@torch.no_grad()
def set_weights(model: Any, inputs: dict[str, Any]) -> None:
    model.init_weights()
    model.backbone.load_state_dict(inputs["resnet"])
    if model.backbone.style == "caffe":  # which takes BGR pixels that are not divided
        model.backbone.conv1.weight.copy_(model.backbone.conv1.weight.flip(1) / 58)
    head = model.bbox_head
    layers = [layer for layer in head.modules() if getattr(layer, "weight", torch.ones(1)).dim() == 4]
    deviations = {layer: 0.3 if layer.out_channels in (4, 18, 36) else 1.0 for layer in layers}
    for name, parameter in head.named_parameters():
        if parameter.dim() < 2:  # biases, norms and scales, so that no two can be swapped unseen
            parameter += 0.05 * torch.randn_like(parameter)
        if name == "reppoints_pts_init_out.bias":  # boxes of a useful size
            parameter += 2 * torch.cartesian_prod(*[torch.arange(-1, 2)] * 2).flatten()
        if name == "conv_reg.bias" and hasattr(head, "conv_centerness"):
            parameter += 3
    spread_outputs(deviations, lambda: model(**prepare(model, inputs["batch"][:1]), mode="tensor"))


def step(model: Any, batch: list[dict[str, torch.Tensor]]) -> tuple[dict[str, float], dict[str, torch.Tensor]]:
    """The losses and the gradients."""
    model.train().zero_grad()
    total, parts = model.parse_losses(model(**prepare(model, batch), mode="loss"))
    backward(total)
    losses = {name: loss.item() for name, loss in parts.items() if name.startswith("loss_") or "_loss" in name}
    return losses, {name: parameter.grad for name, parameter in model.named_parameters() if parameter.requires_grad}


def answers(model: Any, batch: list[dict[str, torch.Tensor]]) -> dict[str, Any]:
    losses, gradients = step(model, batch)
    with torch.no_grad():
        found = [sample.pred_instances for sample in model.eval()(**prepare(model, batch), mode="predict")]
    return {
        "losses": losses,
        "gradients": gradients,
        "detections": [(image.bboxes, image.scores, image.labels) for image in found],
    }


@torch.no_grad()
def is_at_a_kink(model: Any, batch: list[dict[str, torch.Tensor]]) -> bool:
    """Whether an L1 residual is within rounding of 0. Either sign is then right, and it moves the gradient by 1%."""
    loss, near = getattr(model.bbox_head, "loss_bbox", None), []
    if type(loss).__name__ == "L1Loss":

        def look(_: Any, arguments: Any) -> None:
            predicted, wanted, weights = arguments
            near.append(((predicted - wanted).abs()[weights > 0] < 2e-5).any())

        with model.bbox_head.loss_bbox.register_forward_pre_hook(look):
            model.train()(**prepare(model, batch), mode="loss")
    return any(near)


def main(coco: Path, folder: Path, only: list[str]) -> None:
    inputs = torch.load(folder / "inputs.pth")
    for name in only:
        print(f"Running MMDetection's {REFERENCES[name]}", flush=True)
        for seed in itertools.count():
            runner = short_run(name, coco, folder, seed)
            set_weights(runner.model, inputs)
            runner.model.init_weights = lambda: None
            runner.train()
            if not is_at_a_kink(runner.model, inputs["batch"]):
                break
            print("An L1 residual is too near 0 for a gradient; taking the next seed", flush=True)
        torch.save(answers(runner.model, inputs["batch"]), folder / name / "answers.pth")
    kept = {
        method: soft_nms(
            inputs["boxes"], inputs["scores"], iou_threshold=0.5, sigma=0.5, min_score=0.001, method=method
        )
        for method in ("linear", "gaussian", "naive")
    }
    versions = {"mmdet": mmdet.__version__, "mmcv": MMCV_VERSION}
    torch.save({"soft_nms": kept, "versions": versions}, folder / "mmcv.pth")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("coco", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", nargs="+", choices=REFERENCES, default=list(REFERENCES))
    main(**vars(parser.parse_args()))
