"""Operator calls and waits on the host in one training step of 16 images, beside stock Detectron2's.

On a fast GPU these decide the speed. Our side runs the GPU's code on meta tensors. Detectron2 needs values, so it runs
on the CPU with narrow layers and small images, which changes no count. Run it as `python -m benchmarks.operator_calls`.
"""

import json
from pathlib import Path

from detectron2.engine import SimpleTrainer
from detectron2.modeling import build_model
from detectron2.solver import build_optimizer as build_stock_optimizer
from detectron2.utils.events import EventStorage
from tabulate import tabulate

from benchmarks.speed import stock_configs
from multiscaledet import load_config
from multiscaledet.config import read_settings
from multiscaledet.engine.optimization import build_optimizer
from multiscaledet.engine.step import apply_gradients, compute_gradients
from tests.helpers import labelled_image, model_of
from tests.second_device import DEVICE, Calls, second_device

BATCH = [labelled_image([[9, 9, 70, 60], [40, 30, 100, 90]], [0, 2], seed=seed) for seed in range(16)]
_TABLE5 = "improved_faster_rcnn/table5"
CASES = {
    "faster_rcnn": (f"{_TABLE5}/resnet101.py", stock_configs.faster_rcnn(20, [128, 256, 512], 16)),
    "improved_faster_rcnn": (f"{_TABLE5}/ours.py", stock_configs.faster_rcnn(20, [64, 128, 256, 512], 16)),
    "retinanet": ("mfsmnet/table3/retinanet.py", stock_configs.retinanet(80)),
    "mfsmnet_beside_retinanet": ("mfsmnet/table3/ours.py", stock_configs.retinanet(80)),
}


def counts(calls):
    return {"calls": calls.operators.total(), "waits": len(calls.waits)}


def ours(config):
    cfg = load_config(config)
    model = model_of(cfg).to(DEVICE).train()
    optimizer = build_optimizer(read_settings(cfg).optimizer, model, len(BATCH))
    for _ in range(2):  # the first step also makes the optimizer's state
        with second_device() as calls:
            *_, norm = compute_gradients(model, optimizer, BATCH, len(BATCH)).values.tolist()
            apply_gradients(optimizer, norm, cfg.optimizer.max_grad_norm)
    return counts(calls)


def stock(cfg):
    cfg.MODEL.DEVICE, cfg.MODEL.FPN.OUT_CHANNELS = "cpu", 8
    cfg.MODEL.RESNETS.update(STEM_OUT_CHANNELS=2, WIDTH_PER_GROUP=2, RES2_OUT_CHANNELS=4)
    model = build_model(cfg)
    optimizer = build_stock_optimizer(cfg, model)
    for group in optimizer.param_groups:
        group["foreach"] = True  # as on a GPU
    trainer = SimpleTrainer(model, [BATCH, BATCH], optimizer)
    for _ in range(2):
        with EventStorage(), Calls() as calls:
            trainer.run_step()
    return counts(calls)


if __name__ == "__main__":
    report = {name: {"ours": ours(config), "detectron2": stock(cfg)} for name, (config, cfg) in CASES.items()}
    (Path(__file__).parent / "results/operator_calls.json").write_text(json.dumps(report, indent=1) + "\n")
    rows = [(name, *sides["ours"].values(), *sides["detectron2"].values()) for name, sides in report.items()]
    print(tabulate(rows, ("", "our calls", "our waits", "Detectron2's calls", "its waits")))
