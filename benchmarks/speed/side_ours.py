"""MultiScaleDet's side, through `Detector`, `Trainer` and `soft_nms`."""

import tempfile
from functools import partial

from detectron2.engine import HookBase
from worker import Side, make_it_find_things, steady_residuals

from multiscaledet import Detector, load_config, soft_nms
from multiscaledet.engine.trainer import Trainer

side = Side()
task = side.task


class Stopwatch(HookBase):
    def before_step(self) -> None:
        side.start()

    def after_step(self) -> None:
        side.stop()


if task.work == "soft_nms":
    side.serve_soft_nms(partial(soft_nms, top_k=100))

cfg = load_config(
    task.config, ["train.init_checkpoint=", f"train.precision={task.precision}", f"train.device={task.device}"]
)
cfg.data.update(size=task.size, keep_ratio=False, root=task.data)
if task.work == "detect":
    detector = Detector.from_config(cfg)
    steady_residuals(detector.model)
    classifier = next(
        layer for name, layer in detector.model.named_modules() if name.endswith(("classify", "cls_score"))
    )
    image = side.image()
    make_it_find_things(classifier, -1, lambda: detector(image))
    side.serve(lambda: len(detector(image)))

cfg.train.update(batch_size=task.batch, output_dir=tempfile.mkdtemp(dir=task.folder), epochs=None, max_iter=1000)
cfg.train.max_minutes, cfg.optimizer.lr = None, 1e-5
trainer = Trainer(cfg)
trainer.resume_or_load(False)
steady_residuals(trainer.model)
trainer.register_hooks([Stopwatch()])
trainer.train()
