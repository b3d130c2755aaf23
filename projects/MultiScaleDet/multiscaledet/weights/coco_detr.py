"""The ready-made COCO detector: DETR with a ResNet-50, as its authors published it."""

from pathlib import Path

from ..errors import InputError
from ..modeling.hybrid.detr import HUB_CLASSIFIER, HUB_ID, rename_hub_tensors
from ..modeling.hybrid.whole_detr import WholeDetr
from .checkpoint import load_weights
from .converted import COCO_IDS
from .files import read_weights
from .hub import REVISIONS

TEST_SIZE = [1333, 800]  # DETR's own limits for the longer and the shorter side
SCORE_THRESHOLD = 0.7  # DETR's scores run high, so 0.5 would draw many doubtful boxes


def _download() -> Path:
    from huggingface_hub import hf_hub_download

    try:
        return Path(hf_hub_download(HUB_ID, "model.safetensors", revision=REVISIONS[HUB_ID]))
    except Exception as error:  # the hub's client raises many kinds
        reason = " ".join(str(error).split())[:160]
        raise InputError(
            f"the weights of {HUB_ID} could not be downloaded from the Hugging Face hub: {reason}\n"
            "The first use needs the network; later ones read the hub's cache (HF_HOME)."
        ) from error


def load_coco_detr() -> WholeDetr:
    """The model with its weights. Its classes are those of `COCO_IDS`, in that order."""
    path = _download()
    published = read_weights(path)
    # The published classifier has a row for each id up to 90, though COCO uses only 80 of them.
    rows = list(COCO_IDS.values())
    rows += [row for row in range(len(published[f"{HUB_CLASSIFIER}bias"])) if row not in rows]
    model = WholeDetr(num_classes=len(COCO_IDS), unused_rows=len(rows) - len(COCO_IDS) - 1)
    # The file leaves out the input's normalisation and the batch norms' step counters.
    state = {
        name: tensor
        for name, tensor in model.state_dict().items()
        if name.startswith("pixel_") or name.endswith("num_batches_tracked")
    }
    for name, tensor in rename_hub_tensors(published).items():
        part = "queries" if name.startswith("transformer.") else "backbone"
        state[f"{part}.body.{name.removeprefix('transformer.')}"] = tensor
    state |= {f"classify.{name}": published[HUB_CLASSIFIER + name][rows] for name in ("weight", "bias")}
    load_weights(model, state, path)
    return model
