import shutil

import pytest

from multiscaledet import InputError
from multiscaledet.files import RECORD, Outputs


def contents(folder):
    return {path.name: path.read_text() for path in folder.iterdir() if path.name != RECORD}


def write(path, job, text, command="detect"):
    Outputs(command, job, [path]).write_text(path, text)


def test_the_same_job_replaces_its_result_and_another_job_keeps_it(tmp_path):
    for job, text in (("a", "1"), ("a", "2"), ("b", "3"), ("c", "4"), ("c", "5")):
        write(tmp_path / "x.json", job, text)
    assert contents(tmp_path) == {"x.json": "5", "x.earlier-1.json": "2", "x.earlier-2.json": "3"}


@pytest.mark.parametrize("origin", ["the user", "edited", "another command"])
def test_any_other_file_is_refused_before_the_work(tmp_path, origin):
    path = tmp_path / "x.json"
    if origin != "the user":
        write(path, "a", "precious" if origin == "another command" else "precioux", origin.replace("edited", "detect"))
    path.write_text("precious")
    with pytest.raises(InputError, match=r"x\.json.*will not overwrite"):
        Outputs("detect", "a", [path])
    assert contents(tmp_path) == {"x.json": "precious"}


def test_a_file_that_appears_during_the_work_is_not_replaced(tmp_path):
    path = tmp_path / "x"
    with pytest.raises(InputError), Outputs("detect", "a", [path]).writing(path) as partial:
        partial.write_text("new")
        path.write_text("precious")
    assert contents(tmp_path) == {"x": "precious"}


def test_an_input_is_refused_even_if_the_command_wrote_it(tmp_path):
    write(tmp_path / "x", "a", "1")
    with pytest.raises(InputError, match="overwrite this input"):
        Outputs("detect", "a", [tmp_path / "x"], inputs=[tmp_path / "sub/../x"])


def test_a_copied_folder_and_a_record_cut_short_still_work(tmp_path):
    write(tmp_path / "one/x", [tmp_path / "data"], "1")
    with (tmp_path / "one" / RECORD).open("a") as record:
        record.write('\n["y", "12')
    shutil.copytree(tmp_path / "one", tmp_path / "two", copy_function=shutil.copyfile)
    for text in "23":
        write(tmp_path / "two/x", [tmp_path / "one/../data"], text)
    assert contents(tmp_path / "two") == {"x": "3"}


def test_a_streamed_file_is_kept_if_its_writer_was_killed(tmp_path):
    path = tmp_path / "out/x"
    with Outputs("detect", "a").streaming(path):
        path.write_text("half")
        shutil.copytree(path.parent, tmp_path / "killed")
    write(path, "a", "whole")
    write(tmp_path / "killed/x", "a", "whole")
    assert contents(path.parent) == {"x": "whole"}
    assert contents(tmp_path / "killed") == {"x": "whole", "x.earlier-1": "half"}


def test_two_jobs_that_stream_to_one_name_at_once_both_keep_their_files(tmp_path):
    path = tmp_path / "x"
    with Outputs("detect", "a").streaming(path):
        path.write_text("a")
        with Outputs("detect", "b").streaming(path):
            path.write_text("b")
    write(path, "a", "a again")
    assert contents(tmp_path) == {"x": "a again", "x.earlier-1": "a", "x.earlier-2": "b"}
