import os

import pytest
import torch

from multiscaledet import Detector, InputError
from multiscaledet.cli import main
from multiscaledet.weights.checkpoint import Checkpoint
from tests.format_1 import LAYOUTS, picture, write_checkpoint
from tests.helpers import TINY, train_arguments


@pytest.mark.parametrize("kind", LAYOUTS)
def test_format_1_keeps_detecting(kind, tmp_path):
    write_checkpoint(kind, tmp_path / "model_0000001.pth")
    detector = Detector.from_checkpoint(tmp_path / "model_0000001.pth", device="cpu", precision="fp32")
    assert (detector.class_names[3], detector.category_ids[3], detector.score_threshold) == ("star", 4, 0.25)
    found = detector(picture())[:3]
    rows = torch.column_stack([found.pred_boxes.tensor / 100, found.scores, found.pred_classes])
    torch.testing.assert_close(rows, torch.tensor(LAYOUTS[kind]["detections"]), atol=1e-3, rtol=0)


@pytest.mark.parametrize("kind", TINY)
def test_format_1_keeps_resuming(kind, scenes, tmp_path):
    write_checkpoint(kind, tmp_path / "model_0000001.pth")
    assert main(train_arguments(kind, scenes, tmp_path, "train.max_iter=3", "--resume")) == 0
    assert "after step 2" in (tmp_path / "log.txt").read_text()
    assert torch.load(tmp_path / "model_final.pth", weights_only=True)["training"]["seconds"] > 3


class Payload:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


@pytest.mark.parametrize("attempt", ["pickle", "part", "target", "newer", "nan"])
def test_loading_runs_no_code_and_refuses_what_it_cannot_trust(attempt, tmp_path):
    path, marker = tmp_path / "model.pth", tmp_path / "ran"
    write_checkpoint("mfsmnet", path)
    content = torch.load(path)
    if attempt == "pickle":
        content["class_names"] = Payload(marker)
    elif attempt in ("part", "target"):
        content["config"]["model"] = {"part" if attempt == "part" else "_target_": "os.mkdir", "path": str(marker)}
    elif attempt == "newer":
        content["format_version"] = 99
    else:
        content["model"]["head.scales"][0] = torch.nan
    torch.save(content, path)
    with pytest.raises(InputError, match=r"model\.pth"):
        Detector.from_checkpoint(path)
    assert not marker.exists()


def test_a_checkpoint_survives_saving(tmp_path):
    write_checkpoint("rcnn", tmp_path / "old.pth")
    Checkpoint.load(tmp_path / "old.pth").save(tmp_path / "new.pth")
    old, new = (torch.load(tmp_path / name) for name in ("old.pth", "new.pth"))
    torch.testing.assert_close(old.pop("model"), new.pop("model"))
    assert old.pop("training").keys() == new.pop("training").keys()
    added = {"format_version": 2, "class_thresholds": None, "trained_images": None, "intensity": None}
    assert old | added == new
