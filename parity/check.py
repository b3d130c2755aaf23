"""Step 3: load the references' checkpoints as a user would, compare the answers, and save the figures."""

import argparse
import json
import sys
from pathlib import Path
from typing import Any

import torch
from tabulate import tabulate

from multiscaledet import Detector, load_config, soft_nms
from multiscaledet.weights.files import read_weights
from multiscaledet.weights.loading import convert_published

from . import faster_rcnn
from .measures import LIMITS, answers, detection_errors, errors, model_inputs
from .references import REFERENCES

RESULTS = Path(__file__).parents[1] / "benchmarks/results/parity.json"
ROWS = [*REFERENCES, "mfsmnet_from_atss", "faster_rcnn", "soft_nms"]


def load(row: str, checkpoint: Path) -> torch.nn.Module:
    overrides = [f"train.init_checkpoint={checkpoint}", "train.precision=fp32", "train.device=cpu"]
    return Detector.from_config(load_config(f"mfsmnet/table3/{row}.py", overrides)).model


def check_dense(name: str, folder: Path, inputs: dict[str, Any]) -> dict[str, Any]:
    path, theirs = folder / name / "epoch_1.pth", torch.load(folder / name / "answers.pth")
    model: Any = load(name, path)
    content = read_weights(path)
    ours = answers(model, model_inputs(inputs["batch"]))

    def convert(state: dict[str, torch.Tensor]) -> Any:
        return convert_published(content | {"state_dict": state}, model, path)

    return {"reference": REFERENCES[name], **errors(ours, theirs, content["state_dict"], convert)}


@torch.no_grad()
def check_mfsmnet(folder: Path, inputs: dict[str, Any]) -> dict[str, Any]:
    found = [output["instances"] for output in load("ours", folder / "atss/epoch_1.pth")(model_inputs(inputs["batch"]))]
    ours = [(image.pred_boxes.tensor, image.scores, image.pred_classes) for image in found]
    theirs = torch.load(folder / "atss/answers.pth")["detections"]
    return {"reference": REFERENCES["atss"], **detection_errors(ours, theirs)}


def check_soft_nms(folder: Path, inputs: dict[str, Any]) -> dict[str, Any]:
    ours, theirs = [], []
    for method, (kept, indices) in torch.load(folder / "mmcv.pth")["soft_nms"].items():
        mine, scores = soft_nms(inputs["boxes"], inputs["scores"], method=method.replace("naive", "hard"))
        ours.append((inputs["boxes"][mine], scores, mine))  # with the index for a class, only the same box matches
        theirs.append((kept[:, :4], kept[:, 4], indices))
    return {"reference": "mmcv.ops.soft_nms: linear, gaussian and naive", **detection_errors(ours, theirs)}


def main(coco: Path, folder: Path, only: list[str]) -> int:
    inputs = torch.load(folder / "inputs.pth")
    others = {
        "mfsmnet_from_atss": lambda: check_mfsmnet(folder, inputs),
        "faster_rcnn": lambda: faster_rcnn.check(coco, folder / "faster_rcnn", inputs),
        "soft_nms": lambda: check_soft_nms(folder, inputs),
    }
    rows = {}
    for name in only:
        row = others[name]() if name in others else check_dense(name, folder, inputs)
        rows[name] = {key: float(f"{value:.2g}") if isinstance(value, float) else value for key, value in row.items()}
        rows[name]["passed"] = all(row.get(key, 0) <= limit for key, limit in LIMITS.items())
    columns = [*LIMITS, "detections", "passed"]
    print(tabulate([[name, *map(row.get, columns)] for name, row in rows.items()], ["", *columns]))
    earlier = json.loads(RESULTS.read_bytes())["rows"] if RESULTS.exists() else {}
    versions = {**torch.load(folder / "mmcv.pth")["versions"], "torch": str(torch.__version__)}
    images = dict(zip(inputs["images"], (len(item["boxes"]) for item in inputs["batch"]), strict=True))
    saved = {"versions": versions, "objects_by_image": images, "limits": LIMITS, "rows": earlier | rows}
    RESULTS.write_text(json.dumps(saved, indent=2) + "\n")
    return int(not all(row["passed"] for row in rows.values()))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("coco", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", nargs="+", choices=ROWS, default=ROWS)
    sys.exit(main(**vars(parser.parse_args())))
