"""What an ATSS-style model's assigner gives objects of each size, on training images.

python benchmarks/assignments.py DATA CHECKPOINT...
"""

import argparse
from collections.abc import Iterator

import torch
from tabulate import tabulate
from torch import Tensor

from multiscaledet import Detector, load_dataset
from multiscaledet.data.augmentation import Augmentation
from multiscaledet.data.loader import TrainingBatches
from multiscaledet.data.records import Records
from multiscaledet.modeling.batches import Targets
from multiscaledet.modeling.dense.head import assign_squares
from multiscaledet.ops.boxes import iou, take

IMAGES = 400
SIDES = [(0, 20), (20, 60), (60, 10_000)]  # at the input's size


@torch.no_grad()
def objects(detector: Detector, records: Records) -> Iterator[Tensor]:
    """(objects, 4) for each image: the side, the number of positives, and their summed stride and predicted IoU."""
    model, views = detector.model, detector.views
    batches = TrainingBatches(records, Augmentation(views.sizes[0], keep_ratio=views.keep_ratio), 1, seed=0)
    for step in range(min(IMAGES, len(records))):
        inputs = batches[step, 0.0].inputs
        targets = Targets.from_instances([inputs[0]["instances"]], detector.device)
        predictions, grid = model.predict(*model.stack_images(inputs))
        anchors, positive, *_ = assign_squares(model.assigner, model.head.anchor_scale, predictions, grid, targets)
        overlap = iou(take(predictions.boxes, anchors), targets.boxes[:, :, None])
        side = (targets.boxes[..., 2:] - targets.boxes[..., :2]).prod(2).sqrt()
        sums = [(x * positive).sum(2) for x in (1.0, grid.strides.flatten()[anchors], overlap)]
        yield torch.stack([side, *sums], dim=2)[targets.present]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("checkpoints", nargs="+")
    arguments = parser.parse_args()
    records, lines = load_dataset(arguments.data).splits["train"], []
    for checkpoint in arguments.checkpoints:
        found = torch.cat(list(objects(Detector.from_checkpoint(checkpoint, precision="fp32"), records)))
        for low, high in SIDES:
            _, count, stride, overlap = found[(found[:, 0] >= low) & (found[:, 0] < high)].T
            means = [
                100 * (count == 0).float().mean(),
                count.mean(),
                *(x.sum() / count.sum() for x in (stride, overlap)),
            ]
            lines.append([checkpoint, low, len(count), *map(float, means)])
    headings = ["Model", "Side from", "Objects", "% with no positive", "Positives", "Their stride", "Their IoU"]
    print(tabulate(lines, headings, floatfmt=".2f"))


if __name__ == "__main__":
    main()
