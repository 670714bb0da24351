import numpy as np
import pytest

from datamodules.demo import weights_file
from oric_lightning.cli.main import main


def test_the_command_reports_the_best_of_its_table(tmp_path, capsys):
    folders = [f"run_dir={tmp_path}/run", f"cache_dir={tmp_path}/cache", "data.count=8"]
    detector = [f"strong.detector.weights={weights_file('weak')}", "strong.detector.imgsz=128"]
    main(["tiling", *folders, "strong=tiled", *detector])
    table = np.loadtxt(tmp_path / "run" / "tiling.csv", delimiter=",", skiprows=1)
    alpha, beta, best = table[table[:, 2].argmax()]
    assert table.shape == (25, 3) and best > 0.3
    assert f"strong.alpha={alpha} strong.beta={beta}" in capsys.readouterr().out

    with pytest.raises(SystemExit, match="strong=tiled"):
        main(["tiling", *folders])
