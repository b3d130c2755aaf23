"""Tiny data sets, written from a table of file name -> content."""

import io
import json

import numpy as np
import pytest
from PIL import Image

from multiscaledet.data.dataset import load_dataset


class Files:
    """Builds the content of files. The picture is 64 x 48, dark on the left and bright on the right."""

    def __init__(self, root):
        self.root = root

    @staticmethod
    def picture(size=(64, 48)):
        pixels = np.full((size[1], size[0], 3), 60, np.uint8)
        pixels[:, size[0] // 2 :] = 190
        return Image.fromarray(pixels)

    @classmethod
    def jpeg(cls, size=(64, 48), orientation=1):
        exif, buffer = Image.Exif(), io.BytesIO()
        exif[0x112] = orientation
        cls.picture(size).save(buffer, "JPEG", exif=exif)
        return buffer.getvalue()

    @staticmethod
    def xml(*objects, size=(64, 48), filename="stale.jpg", extra=""):
        parts = [
            "<object><name>{}</name>{extra}<bndbox><xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax>"
            "</bndbox></object>".format(*one, extra=extra)
            for one in objects
        ]
        head = f"<filename>{filename}</filename><size><width>{size[0]}</width><height>{size[1]}</height></size>"
        return f"<annotation>{head}{''.join(parts)}</annotation>"

    @staticmethod
    def coco(*file_names, box=None, **replaced):
        """One cat in each image; `box` changes the keys of every annotation."""
        images = [{"id": i, "file_name": name, "width": 64, "height": 48} for i, name in enumerate(file_names, 1)]
        annotation = {"id": 0, "category_id": 1, "bbox": [10, 8, 20, 20]}
        annotations = [annotation | {"image_id": image["id"]} | (box or {}) for image in images]
        content = {"images": images, "annotations": annotations, "categories": [{"id": 1, "name": "cat"}]}
        return json.dumps(content | replaced)

    def write(self, files):
        """None stands for the usual image."""
        for name, content in files.items():
            path = self.root / name
            path.parent.mkdir(parents=True, exist_ok=True)
            content = self.jpeg() if content is None else content
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        return self.root

    def load(self, files, **options):
        return load_dataset(self.write(files), **options)

    def paths(self, dataset):
        prefix = f"{self.root}/"
        return {name: [path.removeprefix(prefix) for path in part.file_names] for name, part in dataset.splits.items()}

    @staticmethod
    def boxes(dataset, split="train"):
        part = dataset.splits[split]
        return [
            (dataset.class_names[c], *box) for c, box in zip(part.classes, part.boxes.round(2).tolist(), strict=True)
        ]


@pytest.fixture
def files(tmp_path):
    (tmp_path / "set").mkdir()
    return Files(tmp_path / "set")
