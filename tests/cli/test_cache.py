import os
import time

import pytest

from datamodules import cache
from oric_lightning.cli.cache import main
from oric_lightning.runtime.errors import InputError


@pytest.fixture
def entries(tmp_path):
    """A kilobyte each, by the days since their last use."""
    made = {}
    for days, kind in ((0, "demo"), (3, "downloads"), (40, "downloads"), (1, "maps")):
        made[days] = cache.cached_folder(tmp_path, kind, days, lambda at: (at / "x").write_bytes(bytes(1000)))
        os.utime(made[days], (0, time.time() - 86400 * days))
    return made


@pytest.mark.parametrize(
    ("options", "left"),
    [
        ([], [0, 3, 40]),
        (["--older-than", "30"], [0, 3]),
        (["--max-gb", "0.0000015"], [0]),
        (["downloads"], [0]),
        (["--all"], []),
    ],
)
def test_pruning_removes_what_it_is_told_and_none_of_the_users_files(entries, tmp_path, options, left):
    mine = [tmp_path / "demo" / "mine" / "a.txt", tmp_path / "maps" / "b.txt", tmp_path / "c.txt"]
    for file in mine:
        file.parent.mkdir(exist_ok=True)
        file.touch()
    main([f"cache_dir={tmp_path}", "prune", *options])
    assert [days for days, folder in entries.items() if folder.exists()] == left
    assert all(file.exists() for file in mine)


def test_a_listed_name_removes_its_entry_unless_a_run_is_filling_it(entries, tmp_path, capsys):
    cache.cached_folder(tmp_path, "downloads", 40, None)  # a use, which makes it the newest
    main(["--cache-dir", str(tmp_path)])
    lines = capsys.readouterr().out.splitlines()
    assert len(lines) == 5 and "in 4 entries" in lines[-1]
    command = ["--cache-dir", str(tmp_path), "prune", lines[0].split()[0]]
    with cache.locked(entries[40]):
        main(command)
    assert entries[40].exists() and "1 in use" in capsys.readouterr().out
    main(command)
    assert not entries[40].exists() and entries[3].exists()
    with pytest.raises(InputError, match="no entry"):
        main(command)
