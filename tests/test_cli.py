import inspect
import re
import shlex
import subprocess
import sys

import pytest

import multiscaledet
from multiscaledet import cli


@pytest.mark.parametrize("command", ["train", "detect", "export", "check", "score", "table", "review", "compare"])
def test_each_commands_help_has_examples_that_parse(command, capsys):
    with pytest.raises(SystemExit, match="0"):
        cli.main([command, "--help"])
    examples = re.findall(rf"^  multiscaledet ({command} .*)", capsys.readouterr().out, re.MULTILINE)
    assert examples
    for example in examples:
        assert cli.build_parser().parse_args(shlex.split(example)).action.__module__ == f"multiscaledet.cli.{command}"


def test_help_does_not_load_pytorch():
    done = subprocess.run([sys.executable, "-X", "importtime", "-m", "multiscaledet", "-h"], capture_output=True)
    assert done.returncode == 0 and b"exit status" in done.stdout and b"torch" not in done.stderr


@pytest.mark.parametrize(
    "words",
    ["", "fly", "detect --checkpoint a.pth", "detect --input a.jpg --confidence-threshold 50", "check a b", "export"],
)
def test_a_misused_command_exits_2(words):
    with pytest.raises(SystemExit, match="2"):
        cli.main(words.split())


@pytest.mark.parametrize(
    "words, named",
    [
        ("detect --input a.jpg", "--checkpoint"),
        ("detect --checkpoint none.pth --input a.jpg", "none.pth"),
        ("detect --checkpoint none.onnx --input a.jpg", "none.onnx"),
        ("detect --config-file custom.py --checkpoint none.onnx --input a.jpg", "--config-file"),
        ("export --checkpoint none.pth --output x.onnx", "none.pth"),
        ("check nowhere", "nowhere"),
    ],
)
def test_bad_input_ends_standard_error_and_exits_2(words, named, capsys, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    assert cli.main(words.split()) == 2
    assert re.fullmatch(f"error: .*{named}.*\n", capsys.readouterr().err) and not list(tmp_path.iterdir())


def test_ctrl_c_exits_130(monkeypatch):
    def interrupted(_):
        raise KeyboardInterrupt

    monkeypatch.setattr("multiscaledet.cli.check.run", interrupted)
    assert cli.main(["check", "data"]) == 130


@pytest.mark.parametrize("name", multiscaledet.__all__)
def test_every_public_name_has_an_example(name):
    assert re.search(rf"^(    |>>> ).*\b{name}\b", inspect.getdoc(getattr(multiscaledet, name)), re.MULTILINE)
