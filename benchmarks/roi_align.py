"""Why there are two RoIAligns: each of ours, and torchvision's, on one coarse map and on a pyramid's finest level."""

import json
import statistics
import time
from pathlib import Path

import torch
from detectron2.structures import Boxes
from torchvision.ops import roi_align

from multiscaledet.modeling.fpn_rcnn.pooling import Pooler
from multiscaledet.ops.roi_align import pool, pooling_weights

# Channels, height and width of the map; its stride; regions, their longest side, and bins
CASES = {"c4": ((1024, 25, 25), 16, 300, 300, 14), "pyramid": ((256, 200, 320), 4, 500, 112, 7)}


def seconds(work):
    times = []
    for _ in range(3):
        started = time.process_time()
        work()
        times.append(time.process_time() - started)
    return round(statistics.median(times), 3)


@torch.no_grad()
def measure(shape, stride, count, side, bins):
    x = torch.randn(1, *shape).contiguous(memory_format=torch.channels_last)
    corners = torch.rand(count, 2) * (min(shape[1:]) * stride - side)
    boxes = torch.cat([corners, corners + 8 + torch.rand(count, 2) * (side - 8)], dim=1)
    runs = (boxes / stride)[None].split(64, dim=1)
    return {
        "matrix_products": seconds(lambda: [pool(x, *pooling_weights(run, bins, *shape[1:])) for run in runs]),
        "embedding_bag": seconds(lambda: Pooler(bins, [stride])([x], [Boxes(boxes)])),
        "torchvision": seconds(lambda: roi_align(x, [boxes], bins, 1 / stride, aligned=True)),
    }


if __name__ == "__main__":
    torch.set_num_threads(1)
    torch.manual_seed(0)
    report = {name: measure(*case) for name, case in CASES.items()}
    (Path(__file__).parent / "results/roi_align.json").write_text(json.dumps(report, indent=1) + "\n")
    print(report)
