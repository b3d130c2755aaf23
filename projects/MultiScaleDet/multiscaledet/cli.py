"""The `multiscaledet` command. Each subcommand imports what it needs, so that `--help` answers at once."""

import argparse
import sys
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from .errors import InputError
from .logs import log_to_console

_EXAMPLES = """examples:
  multiscaledet check my_folder
  multiscaledet train --config-file custom.py data.root=my_folder train.max_minutes=20
  multiscaledet detect --checkpoint output/custom/model_best.pth --input 'photos/*.jpg' --output found
  multiscaledet detect --checkpoint output/custom/model_best.pth --input photos/ --tile 640 --labels voc
  multiscaledet export --checkpoint output/custom/model_best.pth --output model.onnx
  multiscaledet score my_folder output/custom/detections.json
  multiscaledet table configs/mfsmnet/table1 --seeds 3 data.root=my_folder

exit status: 0 done, 2 bad input (the last lines say what), 130 or 143 stopped by Ctrl-C or SIGTERM"""


def _train(arguments: argparse.Namespace) -> None:
    from .config import load_config
    from .engine.commands import run
    from .engine.launch import launch

    device = load_config(arguments.config_file, arguments.overrides).train.device
    main = partial(run, arguments.config_file, arguments.overrides, arguments.resume, arguments.eval_only)
    launch(main, device, arguments.num_gpus, arguments.num_machines, arguments.machine_rank, arguments.dist_url)


def _detect(arguments: argparse.Namespace) -> None:
    if not (arguments.checkpoint or arguments.config_file):
        raise InputError("name the trained model with --checkpoint FILE")
    if arguments.labels and not arguments.input:
        raise InputError("--labels needs images: give --input")
    if arguments.config_file and arguments.checkpoint and arguments.checkpoint.suffix.lower() == ".onnx":
        raise InputError(f"{arguments.checkpoint}: an exported model holds its settings; leave out --config-file")
    from .inference.demo import detect_images, detect_video, label_images
    from .inference.detector import Detector

    if arguments.config_file:
        from .config import load_config
        from .engine.commands import trained_checkpoint
        from .published.loading import checkpoint_for

        cfg = load_config(arguments.config_file, arguments.opts)
        path = arguments.checkpoint or trained_checkpoint(cfg)
        detector = Detector.with_weights(cfg, checkpoint_for(cfg, path), path)
    else:
        detector = Detector.from_checkpoint(arguments.checkpoint, arguments.opts)
    detector = detector.tiled(arguments.tile)
    if arguments.labels:
        label_images(detector, arguments.input, arguments.output, arguments.confidence_threshold, arguments.labels)
    elif arguments.input:
        detect_images(detector, arguments.input, arguments.output, arguments.confidence_threshold)
    else:
        detect_video(detector, arguments.video_input or 0, arguments.output, arguments.confidence_threshold)


def _export(arguments: argparse.Namespace) -> None:
    from .inference.export import export_onnx

    export_onnx(arguments.checkpoint, arguments.output, arguments.overrides)


def _check(arguments: argparse.Namespace) -> None:
    from .data.check import check_dataset

    print(check_dataset(arguments.data, arguments.output))


def _score(arguments: argparse.Namespace) -> None:
    from .evaluation.score import score_detections
    from .evaluation.summary import format_results

    print(format_results(score_detections(arguments.data, arguments.detections, arguments.split)))


def _table(arguments: argparse.Namespace) -> None:
    from .engine.table import run_table

    print(run_table(arguments.folder, arguments.overrides, arguments.seeds, arguments.rows, arguments.output))


def _path(text: str) -> Path:
    return Path(text).expanduser()


def _probability(text: str) -> float:
    if not 0 <= float(text) <= 1:
        raise argparse.ArgumentTypeError(f"{text} is not from 0 to 1")
    return float(text)


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "multiscaledet",
        description="Train and use multi-scale object detectors.",
        epilog=_EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(name: str, action: Callable[[argparse.Namespace], None], summary: str) -> argparse.ArgumentParser:
        examples = [line for line in _EXAMPLES.splitlines() if line.startswith(f"  multiscaledet {name}")]
        subparser = commands.add_parser(
            name,
            help=summary,
            description=summary,
            epilog="\n".join(["example:", *examples]),
            formatter_class=parser.formatter_class,
        )
        subparser.set_defaults(action=action)
        return subparser

    train = command("train", _train, "train a detector, or evaluate a trained one")
    train.add_argument("--config-file", required=True, metavar="FILE", help="a LazyConfig, or a shipped one's name")
    mode = train.add_mutually_exclusive_group()
    mode.add_argument("--resume", action="store_true", help="continue the run in train.output_dir")
    mode.add_argument("--eval-only", action="store_true", help="score train.init_checkpoint, or the run's final model")
    train.add_argument("--num-gpus", type=int, default=1, metavar="N", help="processes on each machine")
    train.add_argument("--num-machines", type=int, default=1, metavar="N")
    train.add_argument("--machine-rank", type=int, default=0, metavar="N")
    train.add_argument("--dist-url", default="auto", metavar="URL", help="tcp://FIRST_MACHINE:PORT")
    train.add_argument("overrides", nargs="*", metavar="key=value", help="such as data.root=my_folder")

    detect = command("detect", _detect, "draw detections on images or video, and write detections.json")
    detect.add_argument("--checkpoint", type=_path, metavar="FILE", help="a .pth file, or an exported .onnx")
    detect.add_argument("--config-file", metavar="FILE", help="use this config's settings instead of the checkpoint's")
    source = detect.add_mutually_exclusive_group(required=True)
    source.add_argument("--input", nargs="+", metavar="GLOB", help="images, folders or patterns")
    source.add_argument("--video-input", type=_path, metavar="FILE")
    source.add_argument("--webcam", action="store_true")
    detect.add_argument("--output", type=_path, metavar="DIR", help="default: output/detect, and a window if possible")
    detect.add_argument(
        "--confidence-threshold",
        type=_probability,
        metavar="SCORE",
        help="default: draw from the score that did best in validation, and write every detection",
    )
    detect.add_argument("--tile", type=int, metavar="SIZE", help="search larger images in tiles of SIZE pixels")
    detect.add_argument(
        "--labels",
        choices=("voc", "yolo"),
        help="in place of drawings, write a data set: copies of the images with labels (default: in output/labelled)",
    )
    detect.add_argument("--opts", nargs="*", default=[], metavar="key=value", help="such as test.flip=true")

    export = command("export", _export, "write a detector as one ONNX file, checked against the PyTorch model")
    export.add_argument("--checkpoint", type=_path, required=True, metavar="FILE")
    export.add_argument("--output", type=_path, required=True, metavar="FILE", help="ending in .onnx")
    export.add_argument("overrides", nargs="*", metavar="key=value", help="such as test.sizes=[[800,600]]")

    check = command("check", _check, "describe a labelled folder and list its problems")
    check.add_argument("data", type=_path, metavar="DATA")
    check.add_argument(
        "--output", type=_path, default=Path("output/check"), metavar="DIR", help="default: output/check"
    )

    score = command("score", _score, "score detections against a labelled folder")
    score.add_argument("data", type=_path, metavar="DATA")
    score.add_argument("detections", type=_path, metavar="DETECTIONS", help="COCO results JSON, or a VOC devkit folder")
    score.add_argument("--split", choices=("train", "val", "test"), help="default: the one that the detections are on")

    table = command("table", _table, "train and score every config in a folder, beside the paper's figures")
    table.add_argument("folder", type=_path, metavar="DIR")
    table.add_argument("--seeds", type=int, default=1, metavar="N", help="runs of each row")
    table.add_argument("--rows", metavar="NAME,...", help="default: all")
    table.add_argument("--output", type=_path, metavar="DIR", help="default: train.output_dir, or a folder in output/")
    table.add_argument("overrides", nargs="*", metavar="key=value", help="applied to every row")
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    parser = build_parser()
    arguments, rest = parser.parse_known_args(argv)
    if rest and (not hasattr(arguments, "overrides") or any(word.startswith("-") for word in rest)):
        parser.error(f"unrecognized arguments: {' '.join(rest)}")
    if rest:  # overrides on both sides of a flag
        arguments.overrides += rest
    log_to_console()
    try:
        arguments.action(arguments)
    except (InputError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
    return 0
