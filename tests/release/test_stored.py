"""What users stored with the first release opens whole, and gives the same results."""

import io
import json
import re
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch

from oric_lightning.cli.main import main
from oric_lightning.detectors.description import Description
from oric_lightning.estimators.released import migrated
from oric_lightning.runtime.bundle import read_manifest
from tests.release import results
from tests.release.archive import stored_files

EXPECTED = json.loads(stored_files()["expected.json"])
RUNS = list(EXPECTED["checkpoints"])
BUNDLES = [name for name in RUNS if name != "demo"]


def assert_holds(got, expected, where=""):
    """Today's result may have more keys. Boxes may come in another order, since confidences can tie."""
    if isinstance(expected, dict):
        for key, value in expected.items():
            assert_holds(got[key], value, f"{where}/{key}")
    elif isinstance(expected, list):
        assert len(got) == len(expected), where
        if expected and np.shape(expected[0]) == (6,) and isinstance(expected[0][0], float):
            close = np.abs(np.array(got)[:, None] - expected).max(2) < 1e-3
            assert close.any(0).all() and close.any(1).all(), where
        else:
            for index, both in enumerate(zip(got, expected, strict=True)):
                assert_holds(*both, f"{where}/{index}")
    else:
        assert got == (pytest.approx(expected, abs=1e-3) if isinstance(expected, float) else expected), where


def test_the_comparison_sees_a_change():
    frames = EXPECTED["bundles"]["boxset"]
    name, frame = next(iter(frames.items()))
    moved = (np.array(frame["local"]) + 0.002).tolist()
    for change in ({"score": frame["score"] + 0.002}, {"local": frame["local"][1:]}, {"local": moved}):
        with pytest.raises(AssertionError):
            assert_holds(frames | {name: frame | change}, frames)


def test_nothing_names_the_machine_that_made_it():
    for name, content in stored_files().items():
        if content.startswith(b"PK"):
            with zipfile.ZipFile(io.BytesIO(content)) as packed:
                content = b"".join(map(packed.read, packed.namelist()))
        assert not re.search(rb"(?<![\w.])/(tmp|home|Users|work|root|usr|var|opt)/|site-packages", content), (
            name
        )


@pytest.mark.parametrize("role", ["weak", "strong"])
def test_a_box_table_reads_the_same(role, stored):
    assert_holds(results.table_results(role), EXPECTED["tables"][role])


@pytest.mark.parametrize("name", RUNS)
def test_a_checkpoint_scores_the_same(name, stored):
    assert_holds(results.checkpoint_results(f"runs/{name}"), EXPECTED["checkpoints"][name])


@pytest.mark.parametrize("name", BUNDLES)
def test_a_bundle_gives_the_same(name, stored):
    assert_holds(results.bundle_results(f"bundles/{name}"), EXPECTED["bundles"][name])


@pytest.mark.parametrize("name", RUNS)
def test_a_moved_run_exports_over_its_old_bundle_and_gives_the_same(name, stored):
    bundle = Path("bundles", name)
    earlier = read_manifest(bundle) if name in BUNDLES else {}
    main(["export", f"runs/{name}", "--out", str(bundle)])
    assert_holds(results.bundle_results(bundle), EXPECTED["bundles"][name])
    manifest = read_manifest(bundle)
    assert manifest["graphs"].keys() >= earlier.get("graphs", {}).keys()
    for key in earlier.keys() & {"classes", "class_map", "taps", "knots", "calibration"}:
        assert_holds(manifest[key], earlier[key], key)
    if name == "partitioned":
        assert manifest["weak"]["cut"] == earlier["weak"]["cut"]
    elif name != "saved":
        assert Description.from_json(manifest["strong"]).rebuild("strong").imgsz == 160


def test_old_settings_give_nested_detectors_and_paths_from_their_working_folder(stored, monkeypatch):
    config = torch.load("runs/boxset/model.ckpt")["config"] | {"working_dir": str(stored)}
    config["strong"] = {
        "_target_": "oric_lightning.detectors.tiled.TiledDetector",
        "detector": config["weak"],
    }
    config["data"]["class_map"] = {"a": None}
    monkeypatch.chdir("runs")
    keys = migrated(config)
    weak, strong = (Description.from_json(one).rebuild(role) for role, one in keys["detectors"].items())
    assert weak.weights_file == strong.detector.weights_file == stored / "tiny.safetensors"
    assert keys["class_map"] == {"a": None}


def test_a_run_folder_feeds_the_policy_study(stored, capsys):
    main(["study", "policies", "runs/boxset"])
    assert "bucket" in capsys.readouterr().out


def test_old_bundles_run_themselves_against_todays_server(stored, server):
    server.run(["-m", "oric_lightning", "serve", f"bundle={stored}/bundles/boxset", f"port={server.port}"])
    for name in ("boxset", "exits"):
        expected = EXPECTED["served"][name]
        assert {frame["status"] for frame in expected.values()} == {"local", "offloaded"}
        assert_holds(results.launcher_results(f"bundles/{name}", server.url), expected, name)
        options = ["--server", server.url, "--deadline", 60, "--policy", "fixed", "--ratio", 0.5]
        lines = results.printed("run", f"bundles/{name}", results.FRAMES, *options)
        assert_holds(results.line_results(lines), expected, name)


def test_todays_tail_answers_old_tensors(stored, server):
    files = [f"{stored}/bundles/partitioned", f"{stored}/tiny.safetensors"]
    server.run(["-m", "oric_lightning", "tail", *files, "--port", str(server.port)])
    assert EXPECTED["payload"]
    assert_holds(results.payload_results(server.url), EXPECTED["payload"])
    got = results.launcher_results("bundles/partitioned", server.url, "--send-tensors")
    assert_holds(got, EXPECTED["served"]["partitioned"])


def test_a_gallery_finds_the_same_neighbours(stored):
    assert_holds(results.gallery_results(), EXPECTED["gallery"])


def test_lifting_writes_all_that_objects_json_held(stored):
    main(["lift", "recording", "--out", "lifted"])
    got, expected = (json.loads(Path(folder, "objects.json").read_text()) for folder in ("lifted", "."))
    (new,), (old,) = got.pop("objects"), expected.pop("objects")
    assert_holds(got, expected)
    # The fit has changed since, so the box is the same to within centimetres, and its axes up to their sign.
    for key in ("centre", "size"):
        assert new.pop(key) == pytest.approx(old.pop(key), abs=0.03)
    assert np.abs(np.array(new.pop("rotation")).T @ old.pop("rotation")) == pytest.approx(np.eye(3), abs=0.05)
    assert_holds(new, old)
