"""custom.py's recipe. docs/recipe.md describes it."""

from omegaconf import DictConfig

from ..data.records import Records
from ..engine.loaders import Feed, StepFeed
from ..engine.recipe import Recipe
from ..modeling.base import BaseDetector
from ..weights.initial import InitialWeights
from .planning import make_plan
from .replay import Replay


class CustomRecipe(Recipe):
    """Chooses settings from the data, the hardware and the run's length, and trains on kept feature maps."""

    def plan(self, cfg: DictConfig, records: Records, initial: InitialWeights) -> dict[str, object]:
        return make_plan(cfg, records, initial)

    def feed(self, source: StepFeed, model: BaseDetector, repeats: int) -> Feed:
        return Replay(source, model, repeats) if repeats > 1 else source
