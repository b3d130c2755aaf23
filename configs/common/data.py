"""Where the images are, and how they are sized. Sizes are [width, height], or the two sides' limits with keep_ratio."""

import os
from pathlib import Path

DATASETS = Path(os.environ.get("DETECTRON2_DATASETS", "datasets"))

data = dict(
    root="",  # a labelled folder
    train_dataset="",  # or names in Detectron2's DatasetCatalog
    val_dataset="",
    protocol="",
    score_split="val",
    generated_scenes=0,
    size=[1333, 800],
    keep_ratio=True,
    tile=0,  # train and test on tiles this many source pixels long, each sized as an image; 0 for whole images
)

augmentation = dict(
    size="${data.size}",
    max_size=None,
    keep_ratio="${data.keep_ratio}",
    tile="${data.tile}",
    flip=0.5,
    rotation=0.0,
    zoom=[1.0, 1.0],
    mosaic=0.0,
    color=0.0,
    plain_ending=0.0,
    transforms=None,  # an Albumentations Compose, or a list of Detectron2's augmentations
    mapper=None,  # a Detectron2 mapper: a function from a data set's dict to a model's input
)

test = dict(sizes=["${data.size}"], keep_ratio="${data.keep_ratio}", flip=False, tile="${data.tile}")
