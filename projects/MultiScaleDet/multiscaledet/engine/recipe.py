"""The hooks by which a config's `recipe` takes part in a run."""

from omegaconf import DictConfig

from ..config import plain, recipe_of
from ..data.records import Records
from ..errors import InputError
from ..modeling.base import BaseDetector
from ..weights.initial import InitialWeights
from .loaders import Feed, StepFeed


class Recipe:
    """A config names a subclass as `recipe = LazyCall(MyRecipe)()`. This base class changes nothing.

    Example:
        class BatchFromData(Recipe):  # for a config with train.batch_size = "${plan.batch_size}"
            def plan(self, cfg, records, initial):
                return {"batch_size": 4 if len(records) < 1000 else 16}
    """

    def plan(self, cfg: DictConfig, records: Records, initial: InitialWeights) -> dict[str, object]:
        """Values for the config's `plan` group, given the training images. A resumed run keeps its first ones."""
        return plain(cfg.plan)

    def feed(self, source: StepFeed, model: BaseDetector, repeats: int) -> Feed:
        """What gives each step its batch."""
        if repeats > 1:
            raise InputError(f"train.repeats={repeats} needs a recipe that keeps feature maps, as custom.py's does")
        return source


def build_recipe(cfg: DictConfig) -> Recipe:
    recipe = recipe_of(cfg) or Recipe()
    if not isinstance(recipe, Recipe):
        raise InputError(f"the config's `recipe` must be a LazyCall of a Recipe, not a {type(recipe).__name__}")
    return recipe
