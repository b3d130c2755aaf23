import functools
import io
import os
import pickle
import threading
from http.server import HTTPServer, SimpleHTTPRequestHandler

import numpy as np
import pytest
import torch

from multiscaledet import InputError
from multiscaledet.weights.files import local_file, read_weights

WEIGHTS = {"weight": torch.arange(6.0).view(2, 3)}


def saved(content, zipped=True):
    buffer = io.BytesIO()
    torch.save(content, buffer, _use_new_zipfile_serialization=zipped)
    return buffer.getvalue()


WRITERS = {
    "zipped.pth": saved,
    "older.pth": functools.partial(saved, zipped=False),
    "zoo.pkl": functools.partial(pickle.dumps, protocol=2),
}


@pytest.mark.parametrize("protocol", [2, 4, 5])
def test_arrays_are_read_from_a_pickle(tmp_path, protocol):
    array = np.arange(6, dtype=np.float32).reshape(2, 3)
    (tmp_path / "a.pkl").write_bytes(pickle.dumps({"model": {"c": array, "fortran": array.T}}, protocol))
    content = read_weights(tmp_path / "a.pkl")["model"]
    np.testing.assert_array_equal(content["c"], array, strict=True)
    np.testing.assert_array_equal(content["fortran"], array.T, strict=True)


@pytest.mark.parametrize("name", ["zipped.pth", "older.pth"])
def test_a_trainers_statistics_are_passed_over(tmp_path, name):
    (tmp_path / name).write_bytes(WRITERS[name]({"state_dict": WEIGHTS, "log": [np.ones(3), np.float64(2)]}))
    torch.testing.assert_close(read_weights(tmp_path / name)["state_dict"], WEIGHTS)


@pytest.mark.parametrize("name", WRITERS)
def test_a_file_that_names_a_function_is_refused_and_nothing_runs(tmp_path, name):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    (tmp_path / name).write_bytes(WRITERS[name]({"model": {}, "meta": MakesFolder()}))
    with pytest.raises(InputError, match=name):
        read_weights(tmp_path / name)
    assert not (tmp_path / "ran").exists()


def test_an_array_of_objects_is_refused(tmp_path):
    (tmp_path / "a.pkl").write_bytes(pickle.dumps(np.array([{}])))
    with pytest.raises(InputError, match="plain data"):
        read_weights(tmp_path / "a.pkl")


@pytest.mark.parametrize("name", [*WRITERS, "timm.safetensors"])
@pytest.mark.parametrize("share", [0, 0.5, 0.95])
def test_a_file_cut_short_is_refused(tmp_path, name, share):
    data = WRITERS.get(name, saved)({"model": {"weight": np.ones(1000)}})
    (tmp_path / name).write_bytes(data[: int(share * len(data))])
    with pytest.raises(InputError, match=f"{name}.*damaged"):
        read_weights(tmp_path / name)


@pytest.fixture
def site(tmp_path, monkeypatch):
    """A folder, and the URL at which a loopback server offers it."""

    class Handler(SimpleHTTPRequestHandler):
        def copyfile(self, source, outputfile):
            outputfile.write(source.read(100 if "cut" in self.path else -1))

    monkeypatch.setenv("TORCH_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), functools.partial(Handler, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield tmp_path, f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_each_url_is_fetched_once_into_a_file_of_its_own(site):
    folder, url = site
    for index in (1, 2):
        (folder / str(index)).mkdir()
        (folder / f"{index}/model_final.pkl").write_bytes(pickle.dumps({"index": index}))
        local_file(f"{url}/{index}/model_final.pkl?dl=1")
        (folder / f"{index}/model_final.pkl").unlink()
    assert [read_weights(local_file(f"{url}/{index}/model_final.pkl?dl=1"))["index"] for index in (1, 2)] == [1, 2]


@pytest.mark.parametrize(("name", "cause"), [("gone.pth", "404"), ("cut.pth", "closed early"), ("page.pth", "damaged")])
def test_a_failed_download_leaves_nothing_in_the_cache(site, name, cause, monkeypatch):
    monkeypatch.setattr("multiscaledet.data.download._PAUSE_SECONDS", 0)
    folder, url = site
    (folder / "cut.pth").write_bytes(saved(WEIGHTS))
    (folder / "page.pth").write_text("<html>Please sign in</html>")
    with pytest.raises(InputError, match=f"{url}/{name}: .*{cause}"):
        local_file(f"{url}/{name}")
    assert [path for path in (folder / "cache/hub/checkpoints").iterdir() if path.suffix != ".lock"] == []
