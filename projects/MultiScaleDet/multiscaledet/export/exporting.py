"""`multiscaledet export`: a detector as an ONNX or OpenVINO file, written only once it has given PyTorch's results."""

import logging
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from ..data.memory import SeenImages
from ..data.preprocessing import check_size
from ..errors import InputError
from ..files import Outputs, make_folder
from ..inference.detector import Detector
from ..inference.exported import Metadata, is_exported
from ..inference.runtimes import require_packages
from ..modeling.base import BaseDetector
from .checking import LEAST_SHARE_ALIKE, Trial, without_thresholds
from .int8_data import calibration_images, graph_inputs, score_on_val

if TYPE_CHECKING:
    from onnx import ModelProto

logger = logging.getLogger(__name__)

MAX_BATCH = 64
_FEWEST_DETECTIONS = 10  # a check on fewer says too little
_NOTABLE_AP_LOSS = 1.0


@dataclass
class Exported:
    """What `export_model` did. With INT8, `before` and `after` hold AP and AP50 on val."""

    files: list[Path]
    half_weights: bool
    before: dict[str, float] | None = None
    after: dict[str, float] | None = None


def export_model(
    checkpoint: Path,
    output: Path,
    overrides: Sequence[str] = (),
    *,
    size: Sequence[int] | None = None,
    batch: int | None = None,
    int8: Path | None = None,
) -> Exported:
    """Write `output`, an .onnx or an .xml file. `size` or `batch` makes the graph static, and `int8` is a data folder.

    export_model(Path("model_best.pth"), Path("model.xml"), size=[640, 480], int8=Path("my_folder"))
    """
    _check_request(checkpoint, output, size, batch, int8)
    files = [output.with_suffix(".bin"), output] if output.suffix.lower() == ".xml" else [output]
    outputs = Outputs("export", [checkpoint, list(overrides), size, batch, int8], files, inputs=[checkpoint])
    detector = Detector.from_checkpoint(checkpoint, overrides, device="cpu", precision="fp32")
    _keep_one_view(detector, size)
    metadata = _metadata(detector, batch or (1 if size else None))
    make_folder(output.parent)
    before = score_on_val(detector, int8) if int8 else None  # first, so that unusable data is refused at once
    images = calibration_images(detector, int8) if int8 else []

    with tempfile.TemporaryDirectory(prefix=".export-", dir=output.parent) as folder:
        draft = Path(folder, "model" + output.suffix.lower())
        with _explaining(checkpoint, output, detector.model):
            half_weights = _write_draft(detector.model, metadata, images, draft)
        after = score_on_val(detector, int8, draft) if int8 else None
        with ExitStack() as stack:
            for file in files:
                shutil.move(draft.with_suffix(file.suffix.lower()), stack.enter_context(outputs.writing(file)))

    weights = "INT8" if int8 else "half-precision" if half_weights else "float32"
    megabytes = sum(file.stat().st_size for file in files) / 1e6
    logger.info("Wrote %s (%.0f MB, %s weights).", " and ".join(map(str, files[::-1])), megabytes, weights)
    if before and after and before["AP"] - after["AP"] > _NOTABLE_AP_LOSS:
        logger.warning("INT8 loses %.1f AP with this model.", before["AP"] - after["AP"])
    return Exported(files, half_weights, before, after)


def _check_request(
    checkpoint: Path, output: Path, size: Sequence[int] | None, batch: int | None, int8: Path | None
) -> None:
    if not is_exported(output):
        raise InputError(f"{output}: the exported file's name must end in .onnx, or in .xml for OpenVINO")
    if is_exported(checkpoint):
        raise InputError(f"{checkpoint}: already exported; name the .pth checkpoint")
    if size is not None:
        check_size("--size", size)
    if batch is not None and not 1 <= batch <= MAX_BATCH:
        raise InputError(f"--batch must be from 1 to {MAX_BATCH}, not {batch}")
    optional = {"openvino": output.suffix.lower() == ".xml", "nncf": int8 is not None}
    require_packages("onnx", "onnxscript", "onnxruntime", *(name for name, needed in optional.items() if needed))


def _keep_one_view(detector: Detector, size: Sequence[int] | None) -> None:
    sizes = detector.views.sizes
    views = replace(detector.views, sizes=[list(size or sizes[len(sizes) // 2])], flip=False)
    if detector.views.flip or (len(sizes) > 1 and not size):
        logger.warning("The file holds one size and no flip: %s. Choose another with test.sizes=[[W,H]].", *views.sizes)
    detector.views = views


def _metadata(detector: Detector, batch: int | None) -> Metadata:
    """`batch` is None for a dynamic graph."""
    (width, height), seen = detector.views.sizes[0], detector.seen_images
    return Metadata(
        class_names=detector.class_names,
        category_ids=detector.category_ids,
        score_threshold=detector.score_threshold,
        test=asdict(detector.views),
        class_thresholds=detector.thresholds() if detector.class_thresholds else None,
        intensity=detector.intensity.state(),
        trained_images=None if seen is None else SeenImages.from_state(seen).shareable_state(),
        nms=asdict(detector.model.nms),
        input_shape=[batch, height, width, 3] if batch else None,
        padding_color=detector.model.pixel_mean.flip(0).round().int().tolist() if batch else None,
    )


@contextmanager
def _explaining(checkpoint: Path, output: Path, model: BaseDetector) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{checkpoint}: {error}") from error
    except OSError as error:
        raise InputError(f"{output}: could not be written: {error.strerror}; earlier files are whole") from error
    except Exception as error:  # tracing runs the model's code, which may be the user's own
        cause = f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0][:200]}"
        raise InputError(
            f"{checkpoint}: this {type(model).__name__} cannot be exported ({cause}). "
            "MFSMNet, the improved Faster R-CNN and custom.py's models can; run this model with Detector"
        ) from error


def _write_draft(model: BaseDetector, metadata: Metadata, images: list[np.ndarray], draft: Path) -> bool:
    """Write the checked file, in INT8 if there are calibration `images`. Returns whether half precision passed."""
    from .compression import quantized, with_half_weights
    from .saving import save_graph

    logger.info("Tracing the model.")
    graph = checked = _traced(model, metadata)
    trial = Trial(model, metadata, images)
    if trial.count < _FEWEST_DETECTIONS:
        logger.info("The model detects little in the trial images, so it is checked without its score thresholds.")
        model = without_thresholds(model)
        checked, trial = _traced(model, metadata), Trial(model, metadata, images)

    for half in (True, False):
        save_graph(with_half_weights(checked) if half else checked, metadata, draft)
        if (share := trial.share_alike(draft)) >= LEAST_SHARE_ALIKE:
            break
    else:
        raise InputError(f"the graph gave only {share:.0%} of PyTorch's detections, so no file was written")
    logger.info("The graph gives %.1f%% of PyTorch's %d detections in the trial images.", 100 * share, trial.count)

    if images:
        logger.info("Calibrating INT8 on %d training images.", len(images))
        graph = quantized(graph, graph_inputs(images, metadata))
    if graph is not checked:
        save_graph(with_half_weights(graph) if half else graph, metadata, draft)
    return half


def _traced(model: BaseDetector, metadata: Metadata) -> "ModelProto":
    from .onnx_graph import dynamic_graph, static_graph

    if metadata.input_shape and metadata.padding_color:
        return static_graph(model, metadata.input_shape, metadata.padding_color)
    return dynamic_graph(model, metadata.test["sizes"][0], metadata.test["keep_ratio"])
