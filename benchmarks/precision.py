"""A trained model's scores on `val`, in bf16 and in float32.

python benchmarks/precision.py DATA CHECKPOINT...
"""

import json
import sys
from pathlib import Path

from multiscaledet import Detector, load_dataset
from multiscaledet.inference.evaluate import score_split

if __name__ == "__main__":
    dataset, report = load_dataset(sys.argv[1]), {}
    for path in sys.argv[2:]:
        for precision in ("bf16", "fp32"):
            detector = Detector.from_checkpoint(path, precision=precision)
            results = score_split(detector, dataset, "val").results
            report[f"{type(detector.model).__name__}, {detector.dtype}"] = {key: results[key] for key in ("AP", "AP50")}
    (Path(__file__).parent / "results/precision.json").write_text(json.dumps(report, indent=1) + "\n")
    print(report)
