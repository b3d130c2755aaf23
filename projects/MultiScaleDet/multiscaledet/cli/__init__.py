"""The `multiscaledet` command, with one module for each subcommand.

A subcommand imports what it needs when it runs, so that `--help` answers at once.
"""

import argparse
import pkgutil
import sys
from collections.abc import Sequence
from importlib import import_module

from ..errors import InputError
from ..logs import log_to_console

_EXIT_STATUS = "exit status: 0 done, 2 bad input (the last lines say what), 130 or 143 stopped by Ctrl-C or SIGTERM"


def _examples(lines: Sequence[str]) -> str:
    return "\n  ".join(["examples:", *lines])


def build_parser() -> argparse.ArgumentParser:
    modules = {found.name: import_module(f".{found.name}", __name__) for found in pkgutil.iter_modules(__path__)}
    modules = {name: module for name, module in modules.items() if hasattr(module, "SUMMARY")}
    parser = argparse.ArgumentParser(
        "multiscaledet",
        description="Train and use multi-scale object detectors.",
        epilog=f"{_examples([module.EXAMPLES[0] for module in modules.values()])}\n\n{_EXIT_STATUS}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, module in modules.items():
        subparser = commands.add_parser(
            name,
            help=module.SUMMARY,
            description=module.SUMMARY,
            epilog=_examples(module.EXAMPLES),
            formatter_class=parser.formatter_class,
        )
        subparser.set_defaults(action=module.run)
        module.add_arguments(subparser)
        subparser.add_argument(
            "--import",
            dest="imports",
            action="append",
            default=[],
            metavar="MODULE",
            help="a module or .py file that registers your own model parts",
        )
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
        for name in arguments.imports:
            from ..config import import_parts

            import_parts(name)
        arguments.action(arguments)
    except (InputError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
    return 0
