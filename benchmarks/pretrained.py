"""The AP of `detect --pretrained coco` beside that of transformers' own DETR, both scored by pycocotools.

pip install transformers
python benchmarks/pretrained.py IMAGE_FOLDER INSTANCES_JSON    # COCO's images and labels, or a part of them
"""

import json
import sys
import tempfile
from pathlib import Path

import torch
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from transformers import AutoImageProcessor, DetrForObjectDetection

from multiscaledet import cli
from multiscaledet.modeling.hybrid.detr import HUB_ID


def ours(images: dict[Path, int]) -> list[dict]:
    with tempfile.TemporaryDirectory() as output:
        if cli.main(["detect", "--pretrained", "coco", "--output", output, "--input", *map(str, images)]):
            sys.exit("detect failed")
        entries = json.loads(Path(output, "detections.json").read_text(encoding="utf-8"))
    return [{**entry, "image_id": images[Path(entry["file_name"])]} for entry in entries]


@torch.no_grad()
def theirs(images: dict[Path, int]) -> list[dict]:
    processor, model = AutoImageProcessor.from_pretrained(HUB_ID), DetrForObjectDetection.from_pretrained(HUB_ID).eval()
    entries = []
    for path, image_id in images.items():
        image = Image.open(path).convert("RGB")
        outputs = model(**processor(image, return_tensors="pt"))
        (found,) = processor.post_process_object_detection(outputs, threshold=0, target_sizes=[image.size[::-1]])
        found["boxes"][:, 2:] -= found["boxes"][:, :2]
        rows = zip(*(found[key].tolist() for key in ("boxes", "scores", "labels")), strict=True)
        entries += [dict(image_id=image_id, bbox=box, score=score, category_id=label) for box, score, label in rows]
    return entries


if __name__ == "__main__":
    labels = COCO(sys.argv[2])
    images = {Path(sys.argv[1], image["file_name"]).resolve(): image["id"] for image in labels.imgs.values()}
    for detect in (ours, theirs):
        scoring = COCOeval(labels, labels.loadRes(detect(images)), "bbox")
        scoring.evaluate()
        scoring.accumulate()
        print(detect.__name__)
        scoring.summarize()
