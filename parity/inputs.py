"""Step 1: save what both sides start from: a batch of real images, an ImageNet ResNet-50 and boxes for Soft-NMS."""

import argparse
from pathlib import Path
from typing import Any

import cv2
import timm
import torch

from multiscaledet import load_dataset, read_image

LONG_SIDE = 384


def to_sample(record: dict[str, Any], with_objects: bool = True) -> dict[str, torch.Tensor]:
    scale = LONG_SIDE / max(record["height"], record["width"])
    objects = [entry for entry in record["annotations"] if with_objects and not entry["iscrowd"]]
    return {
        "bgr": torch.from_numpy(cv2.resize(read_image(record), None, fx=scale, fy=scale)).permute(2, 0, 1).contiguous(),
        "boxes": torch.tensor([entry["bbox"] for entry in objects], dtype=torch.float32).view(-1, 4) * scale,
        "classes": torch.tensor([entry["category_id"] for entry in objects], dtype=torch.long),
    }


def main(coco: Path, folder: Path) -> None:
    # The most crowded wide and tall images, so that both are padded, and one whose labels are left out.
    records = sorted(load_dataset(coco).splits["train"][:100], key=lambda record: -len(record["annotations"]))
    wide = next(record for record in records if record["width"] > 1.3 * record["height"])
    tall = next(record for record in records if record["height"] > 1.3 * record["width"])
    torch.manual_seed(0)
    corners = torch.rand(50, 2).repeat(40, 1) * 400 + torch.randn(2000, 2) * 8
    inputs = {
        "batch": [to_sample(wide), to_sample(tall), to_sample(records[-1], with_objects=False)],
        "images": [Path(record["file_name"]).name for record in (wide, tall, records[-1])],
        "resnet": timm.create_model("resnet50.tv_in1k", pretrained=True, num_classes=0).state_dict(),
        "boxes": torch.cat([corners, corners + 40 + torch.rand(2000, 2) * 40], dim=1),
        "scores": torch.rand(2000),
    }
    folder.mkdir(parents=True, exist_ok=True)
    torch.save(inputs, folder / "inputs.pth")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("coco", type=Path)
    parser.add_argument("folder", type=Path)
    main(**vars(parser.parse_args()))
