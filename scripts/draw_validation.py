"""Draw a finished run's detections on a few of the images that it was scored on, into RUN/drawn."""

import json
import sys
from pathlib import Path

import yaml

from multiscaledet.cli import main

if __name__ == "__main__":
    run = Path(sys.argv[1])
    settings = yaml.safe_load((run / "settings.yaml").read_text("utf-8"))
    root = Path(settings["data"]["root"] or run / "scenes").expanduser()
    names = sorted({entry["file_name"] for entry in json.loads((run / "detections.json").read_text("utf-8"))})
    if not names:
        sys.exit(f"{run}: the model detected nothing, so there is nothing to draw")
    images = [str(root / name) for name in names[:12]]
    sys.exit(
        main(
            ["detect", "--checkpoint", str(run / "model_final.pth"), "--output", str(run / "drawn"), "--input", *images]
        )
    )
