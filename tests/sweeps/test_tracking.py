import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from statistics import fmean

import pytest
import yaml
from PIL import Image

from oric_lightning.experiment.tracking import Chart, Record, Tracker
from tests.sweeps.commands import MLP, RATE, ROUTING, figures, train
from tests.sweeps.recorded import recorded_runs

RECORD = Record("study", summary={"answer": 42})


@pytest.fixture
def server(monkeypatch, tmp_path):
    """Stands where W&B's server would, for a user with no W&B settings. It refuses every request."""
    requests = []

    class Refuse(BaseHTTPRequestHandler):
        def do_POST(self):
            requests.append(self.path)
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            self.send_error(401)

        do_GET = do_POST

    with HTTPServer(("127.0.0.1", 0), Refuse) as listener:
        threading.Thread(target=listener.serve_forever, args=(0.02,), daemon=True).start()
        for name in ("WANDB_MODE", "WANDB_ERROR_REPORTING", "WANDB_API_KEY", "NETRC"):
            monkeypatch.delenv(name, raising=False)
        monkeypatch.setenv("HOME", str(tmp_path))
        monkeypatch.setenv("WANDB_BASE_URL", f"http://127.0.0.1:{listener.server_port}")
        yield requests
        listener.shutdown()


def test_a_two_by_two_multirun_gives_four_runs_with_all_their_folds(saved, tmp_path):
    train(tmp_path, "-m", *saved, *MLP, f"{RATE}=0.01,0.02", "estimator.network.widths=[8],[8,8]")
    runs = recorded_runs(tmp_path)
    assert len({recorded.run.run_id for recorded in runs}) == len(runs) == 4
    assert {recorded.run.run_group for recorded in runs} == {tmp_path.name}
    for number, recorded in enumerate(runs):
        folder, (*epochs, last) = tmp_path / str(number), recorded.history
        assert recorded.exit_code == 0
        assert recorded.config.items() >= yaml.safe_load((folder / "config.yaml").read_text()).items()
        assert recorded.config["estimator"]["schedule"]["learning_rate"] == [0.01, 0.02][number // 2]
        for epoch in (0, 1):
            row = {key: value for one in epochs if one["epoch"] == epoch for key, value in one.items()}
            losses = [row[f"fold_{fold}/holdout/loss"] for fold in range(3)]
            assert len({*losses, row["holdout/loss"]}) == 4
            assert row["mean/holdout/loss"] == pytest.approx(fmean(losses))
        assert last["gain/area"] == figures(folder)["area"]["routing"]
        assert len({last[f"fold_{fold}/area"] for fold in range(3)}) == 3
        curve = recorded.table("gain_curve_table")["data"]
        routing = {str(ratio): gain for ratio, gain, name in curve if name == "routing"}
        assert routing == figures(folder)["gain"]["routing"]
        # Relative to the W&B folder, so that `wandb sync` finds it from any machine.
        assert recorded.saved >= {"model.ckpt"} and not recorded.artifacts
        assert (recorded.files / "model.ckpt").read_bytes() == (folder / "model.ckpt").read_bytes()


def test_images_and_the_bundle_are_logged_only_on_request(live, tmp_path):
    train(tmp_path / "plain", *live, *MLP, *ROUTING, "reserve=0.2")
    (plain,) = recorded_runs(tmp_path / "plain")
    assert not (plain.files / "bundle").exists()
    assert not (plain.files / "media" / "images").exists()

    train(tmp_path / "asked", *live, *MLP, *ROUTING, "reserve=0.2", "logger.images=3", "logger.bundle=true")
    (asked,) = recorded_runs(tmp_path / "asked")
    assert "bundle/decision.onnx" in asked.saved
    assert len(list(asked.files.glob("media/images/examples/*.jpg"))) == 3


@pytest.mark.parametrize("broken", ["wandb.init", "exports.bundle.export"])
def test_a_logging_failure_leaves_the_run_whole(saved, tmp_path, monkeypatch, capsys, broken):
    def fail(*arguments, **keywords):
        raise OSError("out of order")

    monkeypatch.setattr(broken, fail)
    train(tmp_path, *saved, *MLP, *ROUTING, "reserve=0.2", f"logger.bundle={broken != 'wandb.init'}")
    assert "out of order" in capsys.readouterr().err
    assert figures(tmp_path)["area"]["routing"] > 0
    assert len(recorded_runs(tmp_path)) == (broken != "wandb.init")


def test_a_login_sends_nothing_until_the_run_asks_to_go_online(server, monkeypatch, tmp_path, capsys):
    monkeypatch.setenv("WANDB_API_KEY", "0" * 40)
    monkeypatch.setenv("WANDB_MODE", "online")
    Tracker().log(RECORD, {}, tmp_path / "default")
    assert len(recorded_runs(tmp_path / "default")) == 1
    assert not server

    assert "wandb sync" in Tracker("online").log(RECORD, {}, tmp_path / "refused")
    assert server
    assert "could not log online" in capsys.readouterr().err
    assert recorded_runs(tmp_path / "refused")[0].history[-1]["answer"] == 42


def test_going_online_without_a_login_asks_nothing_and_logs_offline(server, tmp_path, capsys):
    Tracker("online").log(RECORD, {}, tmp_path)
    assert "wandb login" in capsys.readouterr().err
    assert len(recorded_runs(tmp_path)) == 1


def test_the_environment_can_only_make_a_run_more_private(monkeypatch, tmp_path):
    assert Tracker("online").effective_mode == "offline"
    monkeypatch.setenv("WANDB_MODE", "disabled")
    Tracker().log(RECORD, {}, tmp_path)
    assert not any(tmp_path.iterdir())


def test_a_study_logs_tables_charts_and_plots(tmp_path):
    rows = [{"tap": "backbone", "cost": 1.5, "gain": 30.0}, {"tap": "output", "cost": 4.0, "gain": None}]
    Image.new("RGB", (8, 8)).save(tmp_path / "pareto.png")
    record = Record(
        "study",
        tables={"exits": rows},
        charts={"front": Chart(rows, "cost", "gain")},
        plots={"pareto": tmp_path / "pareto.png"},
    )
    Tracker().log(record, {"seed": 3}, tmp_path)
    (recorded,) = recorded_runs(tmp_path)
    assert (recorded.run.job_type, recorded.config["seed"]) == ("study", 3)
    for name in ("exits", "front_table"):
        assert recorded.table(name)["data"] == [list(row.values()) for row in rows]
    assert (recorded.files / recorded.history[-1]["pareto.path"]).is_file()
