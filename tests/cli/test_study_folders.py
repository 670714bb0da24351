import pytest

from oric_lightning.cli.main import main
from oric_lightning.output_folder import OutputFolder
from oric_lightning.studies.folders import exits_draft, paper_draft
from tests.failures import contents

EXITS = "decision,ratio,gain,system_gain,system_at_0\nboxes,0.2,1,1,0\nboxes,0.3,1,1,0\n"


def write(folder, files):
    for name, text in files.items():
        (folder / name).write_text(text)


@pytest.mark.parametrize(
    ("study", "name"),
    [("paper", "study.html"), ("paper", "curves.csv"), ("exits", "exits.csv"), ("exits", "pareto-0.2.png")],
)
def test_a_file_of_the_users_stops_a_study_before_it_reads_anything(tmp_path, study, name):
    write(tmp_path, {name: "mine"})
    with pytest.raises(SystemExit, match=f"{name} was not written by oric"):
        main(["study", study, "data=files", "data.labels=missing", f"run_dir={tmp_path}"])
    assert contents(tmp_path) == {name: b"mine"}


def test_a_study_replaces_its_own_earlier_files_and_no_others(tmp_path):
    run = OutputFolder(tmp_path, "run_dir")
    with run.claimed(), run.replacing() as draft:
        write(draft, {"model.ckpt": "kept"})
    # As the first release left them, with no list.
    write(
        tmp_path, {"exits.csv": EXITS, "pareto-0.2.png": "", "pareto-0.3.png": "", "pareto-0.4.png": "kept"}
    )
    write(
        tmp_path,
        {
            "study.html": "<title>The paper's analyses</title>",
            "fig07-inputs.csv": "",
            "fig07-mine.csv": "kept",
        },
    )
    with exits_draft(tmp_path, [0.2]) as draft:
        write(draft, {"exits.csv": "new", "pareto-0.2.png": "new"})
    with paper_draft(tmp_path) as draft:
        write(draft, {"study.html": "new"})
    expected = dict.fromkeys(("model.ckpt", "pareto-0.4.png", "fig07-mine.csv"), b"kept")
    expected |= dict.fromkeys(("exits.csv", "pareto-0.2.png", "study.html"), b"new")
    assert contents(tmp_path) == expected

    with pytest.raises(ZeroDivisionError), paper_draft(tmp_path) as draft:
        write(draft, {"study.html": "half"})
        raise ZeroDivisionError
    assert contents(tmp_path) == expected
