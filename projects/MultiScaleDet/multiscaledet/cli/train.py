"""`multiscaledet train`."""

import argparse
from functools import partial

SUMMARY = "train a detector, or evaluate a trained one"
EXAMPLES = ["multiscaledet train --config-file custom.py data.root=my_folder train.max_minutes=20"]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--config-file", required=True, metavar="FILE", help="a LazyConfig, or a shipped one's name")
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--resume", action="store_true", help="continue the run in train.output_dir")
    mode.add_argument("--eval-only", action="store_true", help="score train.init_checkpoint, or the run's final model")
    parser.add_argument("--num-gpus", type=int, default=1, metavar="N", help="processes on each machine")
    parser.add_argument("--num-machines", type=int, default=1, metavar="N")
    parser.add_argument("--machine-rank", type=int, default=0, metavar="N")
    parser.add_argument("--dist-url", default="auto", metavar="URL", help="tcp://FIRST_MACHINE:PORT")
    parser.add_argument("overrides", nargs="*", metavar="key=value", help="such as data.root=my_folder")


def run(arguments: argparse.Namespace) -> None:
    from ..config import load_config
    from ..engine.commands import run
    from ..engine.launch import launch

    device = load_config(arguments.config_file, arguments.overrides).train.device
    main = partial(run, arguments.config_file, arguments.overrides, arguments.resume, arguments.eval_only)
    launch(main, device, arguments.num_gpus, arguments.num_machines, arguments.machine_rank, arguments.dist_url)
