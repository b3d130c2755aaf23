"""Resident memory over a long training run.

python benchmarks/memory.py improved_faster_rcnn/table5/ours.py data.root=FOLDER train.max_iter=2000 key=value ...
"""

import json
import resource
import sys
import tempfile
from pathlib import Path

from detectron2.engine import HookBase

from multiscaledet import load_config
from multiscaledet.engine.trainer import Trainer


class Watch(HookBase):
    def __init__(self) -> None:
        self.megabytes: dict[int, int] = {}

    def after_step(self) -> None:
        if self.trainer.steps % 200 == 0:
            pages = int(Path("/proc/self/statm").read_text().split()[1])
            self.megabytes[self.trainer.steps] = pages * resource.getpagesize() >> 20


if __name__ == "__main__":
    config, *overrides = sys.argv[1:]
    with tempfile.TemporaryDirectory() as folder:
        trainer, watch = Trainer(load_config(config, [*overrides, f"train.output_dir={folder}"])), Watch()
        trainer.register_hooks([watch])
        trainer.resume_or_load(False)
        trainer.train()
    settings = [override for override in overrides if not override.startswith("data.root=")]
    report = json.dumps({"config": config, "overrides": settings, "megabytes_by_step": watch.megabytes}, indent=1)
    (Path(__file__).parent / "results/memory.json").write_text(report + "\n")
    print(report)
