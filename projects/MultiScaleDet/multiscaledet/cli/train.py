"""`multiscaledet train`."""

import argparse
from functools import partial
from pathlib import Path

SUMMARY = "train a detector, or evaluate a trained one"
EXAMPLES = ["multiscaledet train --config-file custom.py data.root=my_folder train.max_minutes=20"]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--config-file", required=True, metavar="FILE", help="a LazyConfig or YAML file, or a shipped one's name"
    )
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--resume", action="store_true", help="continue the run in train.output_dir")
    mode.add_argument("--eval-only", action="store_true", help="score train.init_checkpoint, or the run's final model")
    parser.add_argument("--num-gpus", type=int, default=1, metavar="N", help="processes on each machine")
    parser.add_argument("--num-machines", type=int, default=1, metavar="N")
    parser.add_argument("--machine-rank", type=int, default=0, metavar="N")
    parser.add_argument("--dist-url", default="auto", metavar="URL", help="tcp://FIRST_MACHINE:PORT")
    parser.add_argument(
        "overrides", nargs="*", metavar="key=value", help="such as data.root=my_folder; for YAML, KEY VALUE pairs"
    )


def run(arguments: argparse.Namespace) -> None:
    file, overrides = arguments.config_file, arguments.overrides
    modes = {"resume": arguments.resume, "eval_only": arguments.eval_only, "imports": arguments.imports}
    job = {
        "processes": arguments.num_gpus,
        "machines": arguments.num_machines,
        "machine_rank": arguments.machine_rank,
        "url": arguments.dist_url,
    }
    if Path(file).suffix.lower() in (".yaml", ".yml"):
        from ..stock.commands import launch_yaml

        return launch_yaml(file, overrides, **modes, **job)
    from ..config import load_config
    from ..engine.commands import run
    from ..engine.launch import launch

    launch(partial(run, file, overrides, **modes), load_config(file, overrides).train.device, **job)
