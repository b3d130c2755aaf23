from multiscaledet.cli import main
from multiscaledet.config import plain
from multiscaledet.modeling.parts import describe
from multiscaledet.weights.checkpoint import Checkpoint
from tests.helpers import model_of, randomize, tiny_config

NAMES = ["cat", 'a <"dog">  & co', "猫"]
STATIC = ("--size", "100", "70", "--batch", "2")


def save(kind, path, *overrides, names=NAMES, **fields):
    cfg = tiny_config(
        kind, f"model.num_classes={len(names)}", "model.nms.method=linear", "model.nms.top_k=20", *overrides
    )
    config = {"model": describe(cfg.model), "test": plain(cfg.test)}
    weights, ids = randomize(model_of(cfg)).state_dict(), list(range(7, 7 + len(names)))
    Checkpoint(weights, config, names, ids, validation={"score": 1.0, "threshold": 0.25}, **fields).save(path)
    return path


def export(checkpoint, output, *more):
    return main(["export", "--checkpoint", str(checkpoint), "--output", str(output), *map(str, more)])
