"""The settings that every config has. docs/training.md explains them."""

train = dict(
    output_dir="output/run",
    init_checkpoint="pretrained",  # the backbone's weights from the model hub; a file; or "" for none
    hub_revision="",  # the commit to take "pretrained" from, in place of the pinned one
    epochs=None,
    max_iter=None,
    max_minutes=None,
    batch_size=8,  # over all processes
    images_per_pass=8,  # a larger share of the batch is accumulated over several passes
    repeats=1,  # steps for each new batch, where the pretrained layers are frozen
    seed=0,
    device="auto",
    precision="auto",
    workers=None,
    compile=False,
    average_weights=False,
    eval_period=None,
    patience=None,
    checkpointer=dict(period=500, max_to_keep=3),
)
