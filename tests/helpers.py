"""Small models and inputs that many tests share."""

import torch
from detectron2.structures import Boxes, Instances

from multiscaledet import load_config
from multiscaledet.modeling.parts import describe
from multiscaledet.weights.checkpoint import build_model

TINY_TRUNK = "test_resnet"  # timm's, with under a million parameters
_COMMON = [
    f"trunk={TINY_TRUNK}",
    "train.init_checkpoint=",
    "train.batch_size=2",
    "train.device=cpu",
    "data.size=[96,64]",
]
# For each paper's detector and the recommended one: a config, and the overrides that make it quick.
TINY = {
    "mfsmnet": (
        "quickstart.py",
        [
            *_COMMON,
            "data.generated_scenes=0",
            "augmentation.zoom=[0.7,1.4]",
            "augmentation.mosaic=0.3",
            "model.backbone.channels=16",
            "model.head.depth=1",
            "model.score_threshold=0.001",
        ],
    ),
    "hybrid": ("custom.py", [*_COMMON, "model.channels=16", "model.frozen=true", "train.repeats=2", "data.tile=0"]),
    "rcnn": (
        "improved_faster_rcnn/table5/ours.py",
        [
            *_COMMON,
            "augmentation.size=[80,64]",
            "augmentation.max_size=[128,96]",
            "test.sizes=[[96,64],[128,96]]",
            "model.proposal_generator.test_nms.top_k=16",
            "model.roi_heads.ohem_pool=16",
            "model.roi_heads.regions_per_image=8",
            "optimizer.lr=0.05",
        ],
    ),
}


def tiny_config(kind, *overrides):
    config, tiny = TINY[kind]
    return load_config(config, [*tiny, *overrides])


def train_arguments(kind, data, output, *more):
    config, tiny = TINY[kind]
    return ["train", "--config-file", config, *tiny, f"data.root={data}", f"train.output_dir={output}", *map(str, more)]


def model_of(cfg):
    torch.manual_seed(0)
    return build_model(describe(cfg.model))


@torch.no_grad()
def randomize(model):
    """Wake what starts at zero or one, so that every layer shows in the output."""
    generator = torch.Generator().manual_seed(1)
    for name, tensor in model.state_dict().items():
        if name.endswith("running_var") or (tensor.dim() == 1 and name.endswith("weight")):
            tensor.uniform_(0.5, 1.0, generator=generator)
        elif tensor.is_floating_point() and not tensor.any():
            tensor.normal_(0, 0.05, generator=generator)
    return model


def labelled_image(boxes, classes=None, height=96, width=128, seed=0):
    image = torch.randint(256, (3, height, width), dtype=torch.uint8, generator=torch.Generator().manual_seed(seed))
    instances = Instances(
        (height, width),
        gt_boxes=Boxes(torch.tensor(boxes, dtype=torch.float32).view(-1, 4)),
        gt_classes=torch.tensor(classes or [0] * len(boxes), dtype=torch.long),
    )
    return {"image": image, "instances": instances}


def random_boxes(generator, *shape, span=100.0, side=50.0):
    corners = torch.rand(*shape, 2, generator=generator) * span
    return torch.cat([corners, corners + 1 + torch.rand(*shape, 2, generator=generator) * side], dim=-1)
