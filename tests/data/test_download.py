import hashlib
import io
import random
import tarfile
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from multiscaledet.data import download
from multiscaledet.errors import InputError

CONTENT = random.Random(0).randbytes(30_000)


def tar(name="VOCdevkit/set/a.bin"):
    buffer, entry = io.BytesIO(), tarfile.TarInfo(name)
    entry.size = len(CONTENT)
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        archive.addfile(entry, io.BytesIO(CONTENT))
    return buffer.getvalue()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server = self.server
        server.starts.append(int(self.headers["Range"].removeprefix("bytes=").rstrip("-")))
        start = server.starts[-1] if server.ranges else 0
        if server.error or start >= len(server.body):
            return self.send_error(server.error or 416)
        self.send_response(206 if server.ranges else 200)
        self.send_header("Content-Length", str(len(server.body) - start))
        self.end_headers()
        self.wfile.write(server.body[start:][: server.most])

    def log_message(self, *args):
        pass


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setattr(download, "_PAUSE_SECONDS", 0)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.body, server.starts, server.ranges, server.most, server.error = tar(), [], True, None, None
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def archive(server, name="a.tar"):
    return download.Archive(f"http://127.0.0.1:{server.server_port}/{name}", hashlib.md5(server.body).hexdigest(), "")


def test_the_command_downloads_once_and_keeps_the_users_edits(server, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(download, "ARCHIVES", {"set": [archive(server)]})
    monkeypatch.setenv("DETECTRON2_DATASETS", str(tmp_path))
    download.main(tmp_path / "default", ["set"])
    assert "100%" in capsys.readouterr().err
    assert (tmp_path / "set/a.bin").read_bytes() == CONTENT
    (tmp_path / "set/a.bin").write_text("edited")
    (tmp_path / "downloads/a.tar.unpacked").unlink()
    download.main(tmp_path, ["set"])
    (tmp_path / "downloads/a.tar").unlink()
    download.main(tmp_path, ["set"])
    assert (server.starts, (tmp_path / "set/a.bin").read_text()) == ([0], "edited")


def test_a_zip_file_and_a_deleted_file(server, tmp_path):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as zipped:
        zipped.writestr("val/a.bin", CONTENT)
    server.body = buffer.getvalue()
    for _ in range(2):
        download.install(archive(server, "a.zip")._replace(folder="coco"), tmp_path)
        assert (tmp_path / "coco/val/a.bin").read_bytes() == CONTENT
        (tmp_path / "coco/val/a.bin").unlink()


def test_broken_connections_resume(server, tmp_path):
    server.most = 5000
    download.install(archive(server), tmp_path)
    assert server.starts == list(range(0, len(server.body), 5000))
    assert (tmp_path / "set/a.bin").read_bytes() == CONTENT


@pytest.mark.parametrize(("ranges", "have"), [(True, 999), (False, 999), (True, len(tar()))])
def test_an_earlier_part_is_used(server, tmp_path, ranges, have):
    server.ranges = ranges
    (tmp_path / "downloads").mkdir()
    (tmp_path / "downloads/a.tar.part").write_bytes(server.body[:have])
    download.install(archive(server), tmp_path)
    assert (server.starts, (tmp_path / "set/a.bin").read_bytes()) == ([have], CONTENT)


def test_a_wrong_checksum_unpacks_nothing(server, tmp_path):
    with pytest.raises(InputError, match="checksum"):
        download.install(archive(server)._replace(md5="0" * 32), tmp_path)
    assert [path.name for path in tmp_path.rglob("*")] == ["downloads"]


@pytest.mark.parametrize(("error", "requests"), [(404, 1), (503, 5)])
def test_server_errors(server, tmp_path, error, requests):
    server.error = error
    with pytest.raises(InputError, match=rf"a\.tar: HTTP Error {error}"):
        download.install(archive(server), tmp_path)
    assert len(server.starts) == requests


def test_an_archive_cannot_write_outside_its_folder(server, tmp_path):
    server.body = tar("../../outside.bin")
    with pytest.raises(InputError, match="outside"):
        download.install(archive(server), tmp_path / "root")
    assert not list(tmp_path.rglob("*.bin"))
