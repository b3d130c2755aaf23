"""CPU time and peak memory of load_dataset on generated data sets. Linux only.

python benchmarks/loading.py [--baseline OTHER_CHECKOUT]
"""

import argparse
import io
import json
import os
import platform
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image
from tabulate import tabulate

from multiscaledet.data.dataset import load_dataset

WIDTH, HEIGHT, BOXES, CLASSES = 640, 480, 7, 20
FORMATS = ("voc", "coco", "yolo", "labelme", "cvat")


def generate(root: Path, label_format: str, count: int) -> None:
    """The images are hard links to a few blank JPEG files: loading reads only their headers and last bytes."""
    random, jpeg = np.random.default_rng(0), io.BytesIO()
    Image.new("RGB", (WIDTH, HEIGHT)).save(jpeg, "JPEG")
    (root / "images").mkdir()
    (root / "labels").mkdir()
    names = [f"class{index}" for index in range(CLASSES)]
    images, annotations, elements = [], [], []
    for index in range(count):
        image = root / f"images/{index:07d}.jpg"
        if index % 1000 == 0:
            image.write_bytes(jpeg.getvalue())
            original = image
        else:
            image.hardlink_to(original)
        rows = random.integers([0, 1, 1, 10, 10], [CLASSES, 400, 240, 240, 240], (BOXES, 5)).tolist()
        if label_format == "voc":
            objects = "".join(
                f"<object><name>{names[c]}</name><difficult>0</difficult><bndbox><xmin>{x}</xmin><ymin>{y}</ymin>"
                f"<xmax>{x + w}</xmax><ymax>{y + h}</ymax></bndbox></object>"
                for c, x, y, w, h in rows
            )
            size = f"<size><width>{WIDTH}</width><height>{HEIGHT}</height></size>"
            (root / f"labels/{image.stem}.xml").write_text(
                f"<annotation>{size}{objects}</annotation>", encoding="utf-8"
            )
        elif label_format == "yolo":
            lines = (
                f"{c} {(x + w / 2) / WIDTH} {(y + h / 2) / HEIGHT} {w / WIDTH} {h / HEIGHT}\n" for c, x, y, w, h in rows
            )
            (root / f"labels/{image.stem}.txt").write_text("".join(lines), encoding="utf-8")
        elif label_format == "labelme":
            shapes = [
                {"label": names[c], "points": [[x, y], [x + w, y + h]], "group_id": None, "shape_type": "rectangle"}
                for c, x, y, w, h in rows
            ]
            content = {"shapes": shapes, "imagePath": f"../images/{image.name}", "imageData": None}
            (root / f"labels/{image.stem}.json").write_text(json.dumps(content), encoding="utf-8")
        elif label_format == "cvat":
            boxes = (
                f'<box label="{names[c]}" xtl="{x}" ytl="{y}" xbr="{x + w}" ybr="{y + h}"/>' for c, x, y, w, h in rows
            )
            elements.append(f'<image name="{image.name}" width="{WIDTH}" height="{HEIGHT}">{"".join(boxes)}</image>')
        else:
            images.append({"id": index, "file_name": image.name, "width": WIDTH, "height": HEIGHT})
            for c, x, y, w, h in rows:
                box = {"category_id": c, "bbox": [x + 0.25, y + 0.25, w - 0.5, h - 0.5], "area": w * h, "iscrowd": 0}
                annotations.append({"id": len(annotations), "image_id": index, **box})
    if label_format == "yolo":
        (root / "classes.txt").write_text("\n".join(names), encoding="utf-8")
    elif label_format == "cvat":
        (root / "annotations.xml").write_text(f"<annotations>{''.join(elements)}</annotations>", encoding="utf-8")
    elif label_format == "coco":
        categories = [{"id": index, "name": name} for index, name in enumerate(names)]
        content = {"images": images, "annotations": annotations, "categories": categories}
        (root / "labels/train.json").write_text(json.dumps(content), encoding="utf-8")


def measure(root: Path) -> dict[str, float]:
    start = time.process_time()
    records = load_dataset(root).splits["train"]
    seconds, peak = time.process_time() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    return {"boxes": len(records.boxes), "cpu_seconds": round(seconds, 2), "peak_mb": round(peak)}


def in_new_process(*arguments: object, checkout: Path | None = None) -> str:
    environment = os.environ | ({"PYTHONPATH": str(checkout / "projects/MultiScaleDet")} if checkout else {})
    return subprocess.check_output([sys.executable, __file__, *map(str, arguments)], text=True, env=environment)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, nargs="+", default=[12_000, 120_000])
    parser.add_argument("--output", type=Path, default=Path(__file__).parent / "results" / "loading.json")
    parser.add_argument("--formats", nargs="+", choices=FORMATS, default=FORMATS)
    parser.add_argument("--baseline", type=Path, help="another checkout, to time on the same VOC, COCO and YOLO files")
    parser.add_argument("--generate", nargs=3, help=argparse.SUPPRESS)
    parser.add_argument("--measure", type=Path, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.generate:
        return generate(Path(args.generate[0]), args.generate[1], int(args.generate[2]))
    if args.measure:
        return print(json.dumps(measure(args.measure)))

    runs = []
    for label_format in args.formats:
        for count in args.images:
            with tempfile.TemporaryDirectory() as root:
                in_new_process("--generate", root, label_format, count)  # a child inherits its parent's peak memory
                runs.append({"format": label_format, "images": count, **json.loads(in_new_process("--measure", root))})
                if args.baseline and label_format in FORMATS[:3]:
                    baseline = json.loads(in_new_process("--measure", root, checkout=args.baseline))
                    runs[-1] |= {f"baseline_{key}": baseline[key] for key in ("cpu_seconds", "peak_mb")}
    print(tabulate(runs, "keys"))
    cpu = next(
        (line for line in Path("/proc/cpuinfo").read_text(encoding="utf-8").splitlines() if "model name" in line), ""
    )
    machine = {"cpu": cpu.partition(": ")[2], "cores": os.cpu_count(), "python": platform.python_version()}
    args.output.parent.mkdir(parents=True, exist_ok=True)
    args.output.write_text(json.dumps({**machine, "runs": runs}, indent=2) + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()
