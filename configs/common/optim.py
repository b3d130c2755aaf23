"""Optimizers and schedules. `lr` is the rate at `reference_batch_size`; milestones are shares of the run."""

sgd = dict(
    name="sgd",
    lr=0.02,
    reference_batch_size=16,
    momentum=0.9,
    weight_decay=1e-4,
    trunk_lr_factor=1.0,
    max_grad_norm=None,
)
adamw = dict(
    name="adamw",
    lr=1e-3,
    reference_batch_size=8,
    momentum=0.9,
    weight_decay=0.05,
    trunk_lr_factor=0.3,
    max_grad_norm=10.0,
)

steps = dict(shape="steps", milestones=[8 / 12, 11 / 12], warmup_iters=500)
cosine = dict(shape="cosine", milestones=[], warmup_iters=100)
