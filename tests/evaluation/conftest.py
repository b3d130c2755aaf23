import json

import numpy as np
import pytest
from PIL import Image

SIDE = 400


def _write_image(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.new("RGB", (SIDE, SIDE), "gray").save(path)


@pytest.fixture
def write_coco(tmp_path):
    """Writes one split. `objects` are (image id, category id, [x, y, w, h]) with an optional iscrowd."""

    def write(objects, images=(1,), categories=None, split="val", with_images=False):
        files = images if isinstance(images, dict) else {image: f"{split}{image}.png" for image in images}
        labels = {
            "images": [dict(id=image, file_name=name, width=SIDE, height=SIDE) for image, name in files.items()],
            "categories": [dict(id=number, name=name) for number, name in (categories or {3: "cat", 7: "dog"}).items()],
            "annotations": [
                dict(id=row, image_id=image, category_id=category, bbox=box, area=box[2] * box[3], iscrowd=sum(crowd))
                for row, (image, category, box, *crowd) in enumerate(objects)
            ],
        }
        folder = tmp_path / "data" / split
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "_annotations.coco.json").write_text(json.dumps(labels))
        for name in files.values() if with_images else ():
            _write_image(folder / name)
        return folder.parent

    return write


@pytest.fixture
def write_voc(tmp_path):
    """Writes a test split. `objects` are (image id, class, [xmin, ymin, xmax, ymax] from 1, difficult)."""

    def write(objects, images=("000001",), with_images=False):
        root = tmp_path / "voc"
        (root / "Annotations").mkdir(parents=True)
        (root / "ImageSets/Main").mkdir(parents=True)
        (root / "ImageSets/Main/test.txt").write_text("\n".join(images))
        for image in images:
            elements = [
                f"<object><name>{name}</name><pose/><truncated>0</truncated><difficult>{difficult}</difficult>"
                "<bndbox><xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax></bndbox></object>".format(*box)
                for owner, name, box, difficult in objects
                if owner == image
            ]
            size = f"<size><width>{SIDE}</width><height>{SIDE}</height></size>"
            text = f"<annotation><filename>{image}.jpg</filename>{size}{''.join(elements)}</annotation>"
            (root / f"Annotations/{image}.xml").write_text(text)
            if with_images:
                _write_image(root / f"JPEGImages/{image}.jpg")
        return root

    return write


@pytest.fixture
def write_results(tmp_path):
    """Writes COCO results from dicts, or from (image id, category id, [x, y, w, h], score)."""

    def write(entries):
        keys = ("image_id", "category_id", "bbox", "score")
        path = tmp_path / "found.json"
        path.write_text(json.dumps([dict(zip(keys, e, strict=True)) if isinstance(e, tuple) else e for e in entries]))
        return path

    return write


@pytest.fixture
def evaluate():
    """Feeds an evaluator. `found` has, for each image, a list of (class index, score, x1, y1, x2, y2)."""
    import torch
    from detectron2.structures import Boxes, Instances

    def run(evaluator, found):
        evaluator.reset()
        for index, rows in enumerate(found):
            table = torch.tensor(np.array(rows, dtype=np.float32).reshape(-1, 6))
            fields = dict(pred_classes=table[:, 0].long(), scores=table[:, 1], pred_boxes=Boxes(table[:, 2:]))
            evaluator.process([{"index": index}], [{"instances": Instances((SIDE, SIDE), **fields)}])
        return evaluator.score()

    return run
