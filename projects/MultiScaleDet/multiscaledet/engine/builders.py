"""The class methods of `DefaultTrainer`, which a subclass overrides: they build a run's parts from its config."""

from collections import OrderedDict
from collections.abc import Iterable, Sequence
from typing import Any

from detectron2.engine import DefaultTrainer
from detectron2.evaluation import DatasetEvaluator, DatasetEvaluators
from detectron2.utils import comm
from omegaconf import DictConfig
from torch import nn
from torch.nn.parallel import DistributedDataParallel
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

from .. import hardware
from ..config import read_settings
from ..data.loader import TrainingBatches
from ..evaluation.evaluator import DetectionEvaluator
from ..inference.detector import Detector
from ..inference.evaluate import EvaluationBatches, Input
from ..modeling.base import BaseDetector
from ..weights.checkpoint import build_model
from ..weights.stored_model import own_config
from .loaders import ScoringLoader, TrainLoader
from .optimization import Schedule, build_optimizer
from .run import run_of
from .scoring import advising_on_scoring_memory, evaluating, process_loader


class Builders(DefaultTrainer):
    """`Trainer`'s base class. Each method also works without a trainer, given a config from `load_config`."""

    @classmethod
    def build_model(cls, cfg: DictConfig) -> BaseDetector:
        """The run's model with random weights, for the classes of its data."""
        data = read_settings(cfg).data
        has_data = data.root or data.train_dataset or data.val_dataset or data.generated_scenes
        return build_model((run_of(cfg, training=False).config if has_data else own_config(cfg))["model"])

    @classmethod
    def build_optimizer(cls, cfg: DictConfig, model: BaseDetector) -> Optimizer:
        settings = read_settings(cfg)
        return build_optimizer(settings.optimizer, model, settings.train.batch_size)

    @classmethod
    def build_lr_scheduler(cls, cfg: DictConfig, optimizer: Optimizer) -> Schedule | LRScheduler:
        """A subclass may return any PyTorch scheduler, which is then stepped after each step."""
        return Schedule(optimizer, read_settings(cfg).schedule)

    @classmethod
    def build_train_loader(cls, cfg: DictConfig) -> Iterable[list[Input]]:
        """This process's training batches. A subclass may return any iterable of lists of Detectron2 inputs."""
        run = run_of(cfg)
        train, share = run.settings.train, (comm.get_rank(), comm.get_world_size())
        records = run.data.dataset.splits["train"]
        batches = TrainingBatches(records, run.augmentation, train.batch_size, train.seed, *share)
        return TrainLoader(batches, train.workers, hardware.choose_device(train.device), run.steps)

    @classmethod
    def build_test_loader(cls, cfg: DictConfig, dataset_name: str) -> Iterable[list[Input]]:
        """`dataset_name` is a name in `DatasetCatalog`, or "train", "val" or "test" for a split of the run's data."""
        run = run_of(cfg, training=False)
        dataset, split = run.data.named(dataset_name)
        return ScoringLoader(EvaluationBatches(dataset.splits[split]), run.views)

    @classmethod
    def build_evaluator(cls, cfg: DictConfig, dataset_name: str) -> DatasetEvaluator:
        """A subclass may return any evaluator. Its figures are logged beside ours, which choose model_best.pth."""
        return DetectionEvaluator(*run_of(cfg, training=False).data.named(dataset_name))

    @classmethod
    def test(
        cls, cfg: DictConfig, model: nn.Module, evaluators: DatasetEvaluator | Sequence[DatasetEvaluator] | None = None
    ) -> dict[str, Any]:
        """Score the model on the validation data, with `evaluators` or else `build_evaluator`'s.

        Example:
            Trainer.test(cfg, trainer.model, COCOEvaluator("pets_val", output_dir="output/coco"))["bbox"]["AP"]
        """
        run = run_of(cfg, training=False)
        name = run.data.name_of(run.data.scored_split("val"))
        evaluators = evaluators or cls.build_evaluator(run.cfg, name)
        evaluator = DatasetEvaluators(list(evaluators)) if isinstance(evaluators, Sequence) else evaluators
        bare: Any = model.module if isinstance(model, DistributedDataParallel) else model
        settings = run.settings.train
        device = hardware.choose_device(settings.device)
        with hardware.using(device), advising_on_scoring_memory(), evaluating(bare):
            names = run.data.dataset.class_names
            detector = Detector(bare, run.views, names, device=str(device), precision=settings.precision)
            process_loader(detector, cls.build_test_loader(run.cfg, name), evaluator)
        return OrderedDict(evaluator.evaluate() or {})
