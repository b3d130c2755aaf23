"""What every side of a comparison shares. A side is a process that does its work once for each line it is sent."""

import argparse
import json
import os
import resource
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch


class Side:
    def __init__(self) -> None:
        parser = argparse.ArgumentParser()
        parser.add_argument("task", type=json.loads)
        self.task = argparse.Namespace(**parser.parse_args().task)
        self._replies = os.fdopen(os.dup(1), "w", buffering=1)
        os.dup2(2, 1)  # libraries print, and the replies must stay apart from that
        torch.manual_seed(0)

    @property
    def labels(self) -> Path:
        """A COCO file whose images have absolute paths."""
        return Path(self.task.folder) / "labels.json"

    def image(self) -> np.ndarray:
        return cv2.resize(cv2.imread(json.loads(self.labels.read_text())["images"][0]["file_name"]), self.task.size)

    def start(self) -> None:
        if not sys.stdin.readline():
            sys.exit()
        self._started = time.perf_counter()

    def stop(self, found: Any = None) -> None:
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
        seconds = time.perf_counter() - self._started
        on_gpu = torch.cuda.is_initialized()
        peak = torch.cuda.max_memory_allocated() >> 20 if on_gpu else resource.getrusage(0).ru_maxrss >> 10
        print(json.dumps({"seconds": seconds, "peak_mb": peak, "found": found}), file=self._replies)

    def serve(self, work: Callable[[], Any]) -> None:
        while True:
            self.start()
            self.stop(work())

    def autocast(self) -> torch.autocast:
        return torch.autocast(self.task.device, torch.bfloat16, enabled=self.task.precision == "bf16")

    def serve_soft_nms(
        self, best_100: Callable[[torch.Tensor, torch.Tensor], tuple[torch.Tensor, torch.Tensor]]
    ) -> None:
        """On 5,000 boxes around 50 objects. It takes so little time that each turn is twenty calls."""
        objects = torch.rand(50, 4) * torch.tensor([800, 800, 200, 200]) + 30
        corners, sides = (objects.repeat(100, 1) + torch.randn(5000, 4) * 6).chunk(2, dim=1)
        boxes, scores = torch.cat([corners, corners + sides], dim=1), torch.rand(5000)

        def work() -> list[list[float]]:
            for _ in range(self.task.calls):
                indices, kept = best_100(boxes, scores)
            return [indices.tolist(), kept.tolist()]

        self.serve(work)


@torch.no_grad()
def steady_residuals(model: Any) -> None:
    """Random ResNets overflow or pass zeros on, depending on the library. Give every side the same mild branches."""
    for name, module in model.named_modules():
        if name.endswith((".bn3", ".conv3.norm")):
            module.weight.fill_(0.1)


@torch.no_grad()
def make_it_find_things(classifier: Any, class_axis: int, run: Callable[[], Any]) -> None:
    """Rescale an untrained classifier so that, as in a trained one, a thousand or so scores pass 0.05."""
    outputs = []
    hook = classifier.register_forward_hook(
        lambda _, __, y: outputs.append(y.float().movedim(class_axis, -1).flatten(0, -2))
    )
    run()
    hook.remove()
    logits = torch.cat(outputs)
    gain = 1.5 / logits.std(0)
    standard = (logits - logits.mean(0)) * gain
    classifier.weight.mul_(gain.view(-1, *[1] * (classifier.weight.dim() - 1)))
    classifier.bias.sub_(logits.mean(0)).mul_(gain)
    if isinstance(classifier, torch.nn.Linear):
        classifier.bias[-1] += 2  # the background, under a softmax
    else:
        classifier.bias.sub_(standard.flatten().topk(1000).values[-1] - torch.tensor(0.05).logit())
