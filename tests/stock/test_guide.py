"""Runs docs/detectron2.md from top to bottom."""

import json
import re
import shlex
import shutil
from pathlib import Path

import cv2

from multiscaledet.cli import main
from tests.helpers import labelled_image
from tests.stock.zoo import NARROW

GUIDE = Path(__file__).parents[2] / "docs" / "detectron2.md"


def test_the_guide(scenes, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(scenes, "my_folder")
    cv2.imwrite("photo.jpg", labelled_image([])["image"].permute(1, 2, 0).numpy())
    quick = [*NARROW.split(), "MODEL.WEIGHTS", "", "MODEL.RESNETS.NORM", "BN"]
    names = {}
    for language, code in re.findall(r"^```(\w+)\n(.*?)^```", GUIDE.read_text(encoding="utf-8"), re.M | re.S):
        if language == "python":
            exec(code, names)
            continue
        for line in code.replace("\\\n", " ").splitlines():
            words = shlex.split(line.removeprefix("python train_net.py"))
            assert main(["train", *words, *(quick if "OUTPUT_DIR" in words else [])]) == 0, line
    assert "AP" in json.loads(Path("output/asm/eval_model_final/results.json").read_bytes())["bbox"]
    assert len(names["predictor"].metadata.thing_classes) == 4
    assert cv2.imread("drawn.jpg").shape == (96, 128, 3)
