"""A small MFSMNet that trains in three minutes on a CPU. With no `data.root` it learns generated scenes."""

from .custom import augmentation, data, model, optimizer, schedule, test, train

model.backbone.trunk.name = "resnet18.a1_in1k"
model.backbone.channels = 64
data.update(size=[320, 256], generated_scenes=800)
augmentation.update(zoom=[0.8, 1.25], mosaic=0.0)
train.update(epochs=None, max_minutes=3, output_dir="output/quickstart")
