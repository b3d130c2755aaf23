"""Install the wheel, and the last commit through git, each outside the checkout; then train and detect with them.

Each goes into a new environment with Detectron2 from the git URL. Run `make env` first, which brings uv.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parents[1]
GIT_URL = f"git+{REPOSITORY.as_uri()}"
UV = REPOSITORY / ".cache/uv/bin/uv"
QUICK = ["trunk=test_resnet", "train.init_checkpoint=", "train.max_iter=2", "model.score_threshold=0.001"]
PREPARE = """
import pathlib, sys, multiscaledet
from multiscaledet.config import shipped_configs
from multiscaledet.data.scenes import write_scenes
package = pathlib.Path(multiscaledet.__file__).parent
assert package.is_relative_to(sys.prefix) and shipped_configs().is_relative_to(package), package
assert (package / "py.typed").exists()
write_scenes(pathlib.Path("my_folder"), 8, 2)
"""


def try_install(source: str, folder: Path) -> None:
    def run(program: str, *words: str) -> None:
        subprocess.run([folder / "env/bin" / program, *words], cwd=folder, check=True)

    folder.mkdir()
    subprocess.run([UV, "venv", "--quiet", "--python", sys.executable, "env"], cwd=folder, check=True)
    detectron2 = f"detectron2 @ {GIT_URL}#subdirectory=third_party/detectron2"
    subprocess.run([UV, "pip", "install", "--quiet", "--python", "env", detectron2, source], cwd=folder, check=True)
    run("python", "-c", PREPARE)
    run("multiscaledet", "train", "--config-file", "custom.py", "data.root=my_folder", "data.size=[128,96]", *QUICK)
    run(
        "multiscaledet",
        "detect",
        "--checkpoint",
        "output/custom/model_best.pth",
        "--input",
        "my_folder/val",
        "--output",
        "found",
    )
    if not (
        json.loads((folder / "found/detections.json").read_bytes()) and (folder / "output/custom/report.html").exists()
    ):
        sys.exit(f"{source}: no detections, or no report")
    print(f"{source}: installed, trained and detected")


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        subprocess.run(
            [sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps", "-w", scratch, REPOSITORY], check=True
        )
        (wheel,) = Path(scratch).glob("*.whl")
        try_install(str(wheel), Path(scratch, "wheel"))
        try_install(GIT_URL, Path(scratch, "git"))


if __name__ == "__main__":
    main()
