import os
import signal

import pytest

from oric_lightning.output_folder import OutputFolder
from oric_lightning.runtime.errors import InputError
from tests.failures import at_each_write, contents

EARLIER = {"a.txt": b"1", "stale.txt": b"1", "code/x.py": b"1"}
LATER = {"a.txt": b"2", "b.txt": b"2", "code/y.py": b"2"}


def write(folder, files):
    with folder.claimed(), folder.replacing() as draft:
        for name, content in files.items():
            (draft / name).parent.mkdir(exist_ok=True)
            (draft / name).write_bytes(content)


@pytest.fixture
def folder(tmp_path):
    folder = OutputFolder(tmp_path / "out", "--out")
    write(folder, EARLIER)
    (folder.path / "notes.txt").write_bytes(b"mine")
    return folder


@pytest.mark.parametrize("kill", [False, True])
def test_a_failure_at_any_write_leaves_one_whole_set_and_the_retry_works(folder, kill):
    whole = [files | {"notes.txt": b"mine"} for files in (EARLIER, LATER)]
    for _ in at_each_write(lambda: write(folder, LATER), folder.path, kill):
        if kill:
            folder.settle()
        assert contents(folder.path) in whole
        write(folder, LATER)
        assert contents(folder.path) == whole[1]
        write(folder, EARLIER)


def test_a_file_of_the_users_is_never_replaced(folder):
    before = contents(folder.path)
    with pytest.raises(InputError, match=r"--out: .*notes\.txt was not written by oric"):
        write(folder, {"a.txt": b"2", "notes.txt": b"2"})
    assert contents(folder.path) == before


def test_two_commands_cannot_share_a_folder(folder):
    with folder.claimed(), pytest.raises(InputError, match="another command is writing"):
        write(folder, LATER)


def test_a_new_folder_that_got_nothing_is_removed(tmp_path):
    with pytest.raises(ZeroDivisionError), OutputFolder(tmp_path / "new", "--out").claimed():
        raise ZeroDivisionError
    assert not (tmp_path / "new").exists()


def test_ctrl_c_waits_for_the_swap(folder, monkeypatch):
    rename = os.rename

    def interrupted(*arguments):
        signal.raise_signal(signal.SIGINT)
        rename(*arguments)

    monkeypatch.setattr(os, "rename", interrupted)
    with pytest.raises(KeyboardInterrupt):
        write(folder, LATER)
    assert contents(folder.path) == LATER | {"notes.txt": b"mine"}


def test_one_kind_of_result_leaves_another_alone_even_when_killed(tmp_path):
    def save(kind, name, text):
        folder = OutputFolder(tmp_path, "run_dir", kind=kind)
        with folder.claimed(), folder.replacing() as draft:
            (draft / name).write_text(text)

    for _ in at_each_write(lambda: save("run", "model", "killed"), tmp_path, kill=True):
        save("study", "page", "study")
        save("run", "model", "run")
        assert contents(tmp_path) == {"page": b"study", "model": b"run"}
    with pytest.raises(InputError, match="would be replaced"):
        save("study", "model", "study")
