"""Plants label errors in a COCO folder, and counts how many `review` and cleanlab put first.

python benchmarks/review.py plant FOLDER COPY                 # then train on COPY, and detect in its images
python benchmarks/review.py measure FOLDER val DETECTIONS --plantings 10
python benchmarks/review.py measure FOLDER train DETECTIONS   # planting 0 is the one in COPY

FOLDER has train.json, val.json, train/ and val/. `measure` needs `pip install cleanlab`.
"""

import argparse
import json
import shutil
import tempfile
import time
from collections import Counter
from pathlib import Path

import numpy as np
from planted_errors import iou, plant

from multiscaledet import load_dataset
from multiscaledet.data.records import Records
from multiscaledet.evaluation.review.findings import find_errors
from multiscaledet.evaluation.score import read_rows
from multiscaledet.evaluation.tables import rows_by_group

RESULTS = Path(__file__).parent / "results/review.json"


def write_planted_copy(arguments: argparse.Namespace) -> None:
    for split in ("train", "val"):
        shutil.copytree(arguments.folder / split, arguments.copy / split)
        labels, _ = plant(json.loads((arguments.folder / f"{split}.json").read_bytes()), seed=0)
        (arguments.copy / f"{split}.json").write_text(json.dumps(labels), encoding="utf-8")


def cleanlab_order(records: Records, rows: np.ndarray, class_count: int) -> list[str]:
    """The images' names, most suspect first."""
    from cleanlab.object_detection.rank import get_label_quality_scores

    labels, predictions = [], []
    for image, found in enumerate(rows_by_group(rows[:, 0].astype(int), len(records))):
        own = slice(*records.offsets[image : image + 2])
        labels.append({"bboxes": records.boxes[own], "labels": records.classes[own]})
        predictions.append(np.empty(class_count, object))
        for index in range(class_count):
            predictions[-1][index] = rows[found[rows[found, 1] == index]][:, [3, 4, 5, 6, 2]]
    order = np.argsort(get_label_quality_scores(labels, predictions, verbose=False), kind="stable")
    return [Path(records.file_names[image]).name for image in order]


def measure_planting(labels: dict, split: str, detections: Path, seed: int, images: int | None) -> Counter[str]:
    planted, errors = plant(labels, seed)
    names = {image["id"]: image["file_name"] for image in planted["images"][:images]}
    planted["images"] = planted["images"][:images]
    planted["annotations"] = [label for label in planted["annotations"] if label["image_id"] in names]
    errors = [error for error in errors if error["file_name"] in names.values()]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, f"{split}.json").write_text(json.dumps(planted), encoding="utf-8")
        dataset, _, rows = read_rows(load_dataset(folder, require_images=False), detections, split, as_written=True)
    records, counts = dataset.splits[split], Counter(errors=len(errors))
    started = time.process_time()
    findings = find_errors(records, rows, dataset.class_names)
    counts["review_cpu_ms"] = round(1000 * (time.process_time() - started))
    for error in errors:
        kinds = [
            finding.kind
            for finding in findings[: 2 * len(errors)]
            if Path(finding.file_name).name == error["file_name"]
            and any(iou(finding.bbox, box) >= 0.5 for box in error["boxes"])
        ]
        counts.update({"found": bool(kinds), "found_as_its_kind": error["kind"] in kinds})
        counts.update({error["kind"]: 1, f"{error['kind']}_found": bool(kinds)})

    started = time.process_time()
    orders = {"cleanlab": cleanlab_order(records, rows, len(dataset.class_names))}
    counts["cleanlab_cpu_ms"] = round(1000 * (time.process_time() - started))
    orders["review"] = list(dict.fromkeys(Path(finding.file_name).name for finding in findings))
    wrong = {error["file_name"] for error in errors}
    counts.update({f"{name}_images_first": len(wrong & set(order[: len(wrong)])) for name, order in orders.items()})
    return counts


def measure(arguments: argparse.Namespace) -> None:
    labels = json.loads((arguments.folder / f"{arguments.split}.json").read_bytes())
    seeds = range(arguments.first_seed, arguments.first_seed + arguments.plantings)
    counts: Counter[str] = Counter()
    for seed in seeds:
        counts.update(measure_planting(labels, arguments.split, arguments.detections, seed, arguments.images))
    name = f"{arguments.folder.name} {arguments.split}"
    results = json.loads(arguments.output.read_bytes()) if arguments.output.exists() else {}
    results[name] = {"seeds": list(seeds), **{key: int(count) for key, count in sorted(counts.items())}}
    arguments.output.write_text(json.dumps(results, indent=2) + "\n", encoding="utf-8")
    print(name, results[name])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    commands = parser.add_subparsers(required=True)
    planting, measuring = commands.add_parser("plant"), commands.add_parser("measure")
    for command, action in ((planting, write_planted_copy), (measuring, measure)):
        command.add_argument("folder", type=Path)
        command.set_defaults(action=action)
    planting.add_argument("copy", type=Path)
    measuring.add_argument("split", choices=("train", "val"))
    measuring.add_argument("detections", type=Path, help="COCO results JSON")
    measuring.add_argument("--plantings", type=int, default=1)
    measuring.add_argument("--images", type=int, help="review only the first so many")
    measuring.add_argument("--first-seed", type=int, default=0)
    measuring.add_argument("--output", type=Path, default=RESULTS)
    arguments = parser.parse_args()
    arguments.action(arguments)


if __name__ == "__main__":
    main()
