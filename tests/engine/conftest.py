from functools import cache

import pytest

from multiscaledet.cli import main
from multiscaledet.data.scenes import write_scenes
from tests.helpers import train_arguments

_PLAIN = ["data.score_split=train", "augmentation.plain_ending=1", "train.precision=fp32"]
_LEARNING = {
    "mfsmnet": [
        "data.size=[160,128]",
        "optimizer.lr=0.01",
        "model.backbone.trunk.frozen_stride=0",
        "train.max_iter=150",
    ],
    "hybrid": ["data.size=[160,128]", "model.finest_stride=8", "optimizer.lr=0.03", "train.max_iter=100"],
    "rcnn": [
        "augmentation.size=[160,128]",
        "augmentation.max_size=null",
        "test.sizes=[[160,128]]",
        "model.proposal_generator.anchor_sizes=[16,32,64]",
        "model.proposal_generator.channels=32",
        "model.backbone.frozen_stride=0",
        "optimizer.name=adamw",
        "model.roi_heads.regions_per_image=16",
        "model.roi_heads.ohem_pool=32",
        "model.proposal_generator.train_nms.top_k=32",
        "model.proposal_generator.pre_nms=[200,200]",
        "model.roi_heads.score_threshold=0.01",
        "augmentation.flip=0",
        "optimizer.lr=0.025",
        "optimizer.max_grad_norm=1",
        "schedule.shape=cosine",
        "train.max_iter=80",
    ],
}


@pytest.fixture(scope="session")
def learnt(scenes, tmp_path_factory):
    """Gives the folder and overrides of a run that has begun to learn the scenes, and scores its training images."""

    @cache
    def run(kind):
        folder, settings = tmp_path_factory.mktemp(kind), [*_PLAIN, *_LEARNING[kind]]
        data = scenes
        if kind == "rcnn":  # from random weights it is the slowest to learn
            write_scenes(data := tmp_path_factory.mktemp("two_scenes"), 2, 1)
        assert main(train_arguments(kind, data, folder, *settings)) == 0
        return folder, settings

    return run
