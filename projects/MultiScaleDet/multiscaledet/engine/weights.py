"""The weights that a run starts from."""

import logging
from collections.abc import Iterable, Sequence
from pathlib import Path

from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from ..errors import InputError
from ..inference.checkpoint import Checkpoint, load_weights, read_archive
from ..inference.detector import PRETRAINED
from ..modeling.base import BaseDetector
from ..modeling.trunk import TimmPart

logger = logging.getLogger(__name__)


def load_initial_weights(model: BaseDetector, source: str, class_names: Sequence[str]) -> None:
    """`source` is "" for none, "pretrained" for the hub's trunk, or a file: a timm state dict or a checkpoint."""
    if source == PRETRAINED:
        _load_trunk(model, "the model hub", "Name a file with train.init_checkpoint=, or another trunk=", {})
    elif source:
        path = Path(source).expanduser()
        try:
            content = load_file(path) if path.suffix == ".safetensors" and path.is_file() else read_archive(path)
        except SafetensorError as error:
            raise InputError(f"{path}: the file is damaged: {error}") from error
        if isinstance(content, dict) and content and all(isinstance(value, Tensor) for value in content.values()):
            _load_trunk(model, str(path), "They must be that timm model's", {"state_dict": content})
        else:
            checkpoint = Checkpoint.from_content(content, path)
            fine_tune_from(model, class_names, checkpoint.model, checkpoint.class_names, path)


def _load_trunk(model: BaseDetector, origin: str, advice: str, overlay: dict[str, object]) -> None:
    for part in model.modules():
        if isinstance(part, TimmPart):
            try:
                loaded = part.cut(pretrained=True, pretrained_cfg_overlay=overlay)
            except Exception as error:  # the hub's client and timm raise many kinds
                reason = " ".join(str(error).split())[:160]
                raise InputError(
                    f"the weights of {part.name} did not load from {origin}: {reason}\n{advice}"
                ) from error
            part.body.load_state_dict(loaded.state_dict())


def fine_tune_from(
    model: BaseDetector, class_names: Sequence[str], weights: dict[str, Tensor], old_names: Sequence[str], path: Path
) -> None:
    """Take every tensor that fits, and the rows of the classes that keep their name. The trunk must fit whole."""
    own = {name: tensor.clone() for name, tensor in model.state_dict().items()}
    # The background's row comes after the classes' on both sides.
    old_rows = {index: old_names.index(name) for index, name in enumerate(class_names) if name in old_names}
    reset = []
    class_parameters = model.class_parameters(len(class_names))
    old_class_parameters = model.class_parameters(len(old_names))
    for name, tensor in own.items():
        old = weights.get(name)
        if (
            name in class_parameters
            and old is not None
            and old.shape == (len(old_class_parameters[name]), *tensor.shape[1:])
        ):
            for new_class, old_class in {**old_rows, len(class_names): len(old_names)}.items():
                tensor[class_parameters[name] == new_class] = old[old_class_parameters[name] == old_class].to(tensor)
        elif old is not None and old.shape == tensor.shape:
            tensor.copy_(old)
        else:
            reset.append(name)
    unused = sorted(weights.keys() - own.keys())
    trunks = tuple(
        f"{name}." for name, part in model.backbone.named_modules(prefix="backbone") if isinstance(part, TimmPart)
    )
    if unfit := [name for name in reset + unused if name.startswith(trunks)]:
        raise InputError(
            f"{path}: its trunk is not this model's ({unfit[0]} does not fit); use its own trunk= and config"
        )
    load_weights(model, own, path)
    new_classes = [name for name in class_names if name not in old_names]
    logger.info("Loaded %d of %d tensors from %s.", len(own) - len(reset), len(own), path)
    for title, names in {"Reset classes": new_classes, "Reset": _layers(reset), "Not used": _layers(unused)}.items():
        if names:
            logger.info("%s: %s", title, ", ".join(names))


def _layers(tensor_names: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(".".join(name.split(".")[:-1][:3]) or name for name in tensor_names))
