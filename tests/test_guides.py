"""Runs the commands and Python examples of the README and the task guides, each page in order in a folder of its own.

Training is cut down to a few steps of a tiny model. A command of a kind that is not known here fails the test.
"""

import re
import runpy
import shlex
import shutil
import subprocess
import sys
from functools import partial
from pathlib import Path

import cv2
import pytest

from multiscaledet import api, cli, load_config
from multiscaledet.config import find_config
from multiscaledet.modeling import parts
from tests.helpers import TINY_TRUNK, train_arguments

ROOT = Path(__file__).parents[1]
GUIDES = ("train-on-your-data", "find-small-objects", "deploy", "export", "extend", "reproducing")
PLACEHOLDER = Path("output/custom/model_best.pth")
# These need the network or change the environment. scripts/try_installs.py tries the installs.
SETUP = ("git clone", "cd ", "export ", "source ", ". .venv", "pip install", "conda ", "micromamba ")
# Long runs on outside data: their scripts must exist.
LONG = ("benchmarks/", "datasets/download.py", "scripts/try_installs.py", "scripts/overfit.py")
SCRIPTS = {"train_net.py": "train", "demo.py": "detect"}


def examples(page):
    """(language, text) of each fenced block, and of each whole command in a table's cell."""
    pattern = r"^```(\w*)\n(.*?)^```|\| `(multiscaledet table [^`]*)` \|"
    for language, block, cell in re.findall(pattern, page.read_text(), re.MULTILINE | re.DOTALL):
        yield ("sh", cell) if cell else (language, block)


def cut_down(config):
    cfg = load_config(config)
    quick = ["train.max_iter=2", "train.batch_size=2", "train.workers=0", "train.device=cpu", "data.size=[96,64]"]
    quick += [
        "data.root=my_folder",
        "augmentation.size=[96,64]",
        "augmentation.max_size=[96,64]",
        "test.sizes=[[96,64]]",
    ]
    quick += [f"trunk={TINY_TRUNK}"]
    if "plan" in cfg:
        return quick
    if "head" in cfg.model:
        return [*quick, "model.backbone.channels=16", "model.head.depth=1", "model.score_threshold=0.001"]
    return [*quick, "model.proposal_generator.test_nms.top_k=16", "model.roi_heads.regions_per_image=8"]


class Reader:
    """Follows a page."""

    def __init__(self, trained, monkeypatch):
        self.trained, self.monkeypatch, self.names, self.borrowed = trained, monkeypatch, {}, False

    def borrow_checkpoint(self, text):
        """A page may start from the trained model of another."""
        if str(PLACEHOLDER) in text and not PLACEHOLDER.exists():
            shutil.copytree(self.trained, PLACEHOLDER.parent)
            self.borrowed = True

    def python(self, code):
        if saved := re.match(r"# (\S+\.py)\n", code):  # a file for the reader to save
            Path(saved[1]).write_text(code)
        else:
            self.borrow_checkpoint(code)
            exec(code, self.names)

    def shell(self, line):
        words = shlex.split(line, comments=True)
        if not words or line.startswith(SETUP):
            return
        self.borrow_checkpoint(line)
        words[0] = Path(words[0]).name
        if words[:2] == ["python", "-m"]:
            self.monkeypatch.syspath_prepend(Path.cwd())
            words = words[2:]
        if words[0] == "make":
            self.make(words[1:])
        elif words[0] == "multiscaledet":
            assert cli.main(self.quickened(words[1:])) == 0, line
        else:
            assert words[0] == "python", f"this test cannot run {line!r}"
            self.script(*words[1:])

    def make(self, words):
        """Every target must exist. The recipe of `quickstart` is also followed."""
        dry_run = ["make", "--dry-run", "--old-file=env", "-C", ROOT, *words]
        recipe = subprocess.run(dry_run, capture_output=True, text=True, check=True).stdout
        if "quickstart" in words:
            shutil.rmtree("output/quickstart", ignore_errors=True)
            for line in re.findall(r"^\.venv/bin/python .*", recipe, re.MULTILINE):
                self.shell(line)

    def script(self, name, *words):
        path = Path(name) if Path(name).exists() else ROOT / name
        assert path.exists(), name
        if not name.startswith(LONG):
            words = self.quickened([SCRIPTS[name], *words])[1:] if name in SCRIPTS else words
            self.monkeypatch.setattr(sys, "argv", [name, *words])
            with pytest.raises(SystemExit, match=r"^0$"):
                runpy.run_path(str(path), run_name="__main__")

    def quickened(self, words):
        arguments = cli.build_parser().parse_known_args(words)[0]
        from_scratch = [] if any("init_checkpoint=" in word for word in words) else ["train.init_checkpoint="]
        if words[0] == "train":
            if self.borrowed and str(PLACEHOLDER) not in " ".join(words) and not arguments.eval_only:
                shutil.rmtree(PLACEHOLDER.parent)
                self.borrowed = False
            return [*words, *cut_down(arguments.config_file), *from_scratch]
        if words[0] == "table":
            row = max(find_config(arguments.folder).glob("*.py"), key=lambda path: ("ours" in path.name, path))
            output = f"output/table{len(list(Path().glob('output/table*')))}"  # a page's tables are alternatives
            return [*words, "--rows", row.stem, "--seeds", "1", "--output", output, *cut_down(row), *from_scratch]
        if words[0] == "export":  # one fixed shape traces several times faster
            return [*words, "test.keep_ratio=false"]
        return words


@pytest.fixture(scope="module")
def trained(scenes, tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained")
    assert cli.main(train_arguments("hybrid", scenes, folder, "train.max_iter=2", "model.channels=64")) == 0
    return folder


@pytest.mark.parametrize("page", ["README.md", *(f"docs/{name}.md" for name in GUIDES)])
def test_a_pages_examples_run(page, trained, scenes, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("multiscaledet.inference.demo.has_screen", lambda: False)
    monkeypatch.setattr(parts, "_PARTS", dict(parts._PARTS))
    monkeypatch.setattr("multiscaledet.weights.coco_detr.TEST_SIZE", [96, 64])
    quick_train = partial(api.train, overrides=[*cut_down("custom.py"), "train.init_checkpoint="])
    monkeypatch.setattr("multiscaledet.train", quick_train)
    shutil.copytree(scenes, "my_folder")
    shutil.copytree(scenes / "val", "photos")
    shutil.copy("photos/scene_0000.jpg", "photo.jpg")
    video = cv2.VideoWriter("video.mp4", cv2.VideoWriter.fourcc(*"mp4v"), 10, (320, 256))
    video.write(cv2.imread("photo.jpg"))
    video.release()
    reader = Reader(trained, monkeypatch)
    for language, text in examples(ROOT / page):
        assert language in ("sh", "bash", "python", "text", "bibtex"), f"mark this block's language: {text}"
        if language == "python":
            reader.python(text)
        elif language in ("sh", "bash"):
            for line in text.replace("\\\n", "").splitlines():
                for command in line.split(" && "):
                    reader.shell(command.strip())
    assert Path("output").exists(), "the page ran nothing"
