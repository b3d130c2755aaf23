"""The export libraries report usage by default. These programs run in a new home folder, with all sending mocked."""

import json
import os
import subprocess
import sys

from multiscaledet import load_dataset
from tests.export.helpers import save

RECORDER = """
import atexit, json, os, sys
attempts = []
atexit.register(lambda: print(json.dumps(attempts)))

class Watch:
    # ONNX Runtime sends from native code, which cannot be mocked, so it may load only with its reports off.
    def find_spec(self, name, *_):
        if name.startswith("onnxruntime.") and os.environ.get("ORT_DISABLE_TELEMETRY") != "1":
            attempts.append(name)
            raise ImportError(name)

def refuse_network(event, _):
    if event in ("socket.connect", "socket.getaddrinfo", "urllib.Request"):
        attempts.append(event)
        raise OSError(event)

sys.meta_path.insert(0, Watch())
sys.addaudithook(refuse_network)
from openvino_telemetry.utils.sender import TelemetrySender
TelemetrySender.send = lambda *_: attempts.append("report")
"""
SWITCHES = ("ORT_DISABLE_TELEMETRY", "OPENVINO_TELEMETRY_OPTOUT", "CI", "TF_BUILD", "JENKINS_URL", "XDG_CACHE_HOME")


def attempts_of(program, folder, *arguments):
    """What the program tried to send, and the files that it left in the home folder."""
    (home := folder / "home").mkdir()
    variables = {name: value for name, value in os.environ.items() if name not in SWITCHES}
    variables |= {"HOME": str(home), "MULTISCALEDET_CACHE": str(folder / "cache"), "MPLCONFIGDIR": str(folder / "mpl")}
    command = [sys.executable, "-c", RECORDER + program, *map(str, arguments)]
    done = subprocess.run(command, env=variables, capture_output=True, encoding="utf-8")
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.splitlines()[-1]), [path for path in home.rglob("*") if path.is_file()]


def test_the_mock_sees_openvinos_own_report(tmp_path):
    attempts, files = attempts_of("import openvino", tmp_path)
    assert attempts == ["report"] and files


def test_exporting_in_int8_and_detecting_send_nothing_and_leave_nothing(scenes, tmp_path):
    program = """
import numpy
from multiscaledet import Detector
from multiscaledet.cli import main
checkpoint, data, output = sys.argv[1:]
assert main(["export", "--checkpoint", checkpoint, "--output", output, "--batch", "1", "--int8", data]) == 0
assert len(Detector.from_checkpoint(output)(numpy.zeros((50, 80, 3), numpy.uint8)))
"""
    checkpoint = save("hybrid", tmp_path / "model.pth", names=load_dataset(scenes).class_names)
    assert attempts_of(program, tmp_path, checkpoint, scenes, tmp_path / "model.xml") == ([], [])
