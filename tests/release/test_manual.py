"""A program that follows the first release's manual still works."""

import inspect
import pkgutil

import numpy as np
import pytest

from tests.depth.test_scene import CRATE
from tests.docs import reader
from tests.docs.checks import check, stop_after_parsing, unknown_spans
from tests.docs.pages import blocks, commands, spans
from tests.release.archive import manual

PAGES = {name: page for name, page in manual().items() if name != "architecture.md"}  # that is for developers
COMMANDS = sorted(
    words
    for words in {words for page in PAGES.values() for words in commands(page)}
    if words[0] != "pytest" and not any(word.startswith("benchmarks.") for word in words)
)
# The names that its text gives outside the examples, with the arguments that it shows.
NAMES = {
    "datamodules.detector_pass:run_detector": (),
    "boxes.parquet:write_parquet": (),
    "detectors.base:Detector.classes": (),
    "detectors.base:Detector.detect": (),
    "detectors.base:Detector.fingerprint": (),
    "depth.scene:blur_outside": (),
    "estimators.base:Estimator.fit": (),
    "estimators.base:Estimator.score": (),
    "experiment.tracking:Record": (),
    "experiment.tracking:Tracker.log": ("self", "record", "config", "folder"),
    "retrieval.client:RetrievalClient": ("url",),
    "retrieval.client:RetrievalClient.query": ("self", "images", "k"),
    "retrieval.gallery:Gallery.from_folder": (),
    "retrieval.gallery:Gallery.query": ("self", "images", "k"),
    "runtime.budget:Budget": ("policy", "ratio"),
    "runtime.bundle:Bundle": ("folder", "precision", "provider", "threads"),
    "runtime.errors:InputError": (),
    "runtime.policies:TrackingRatio": ("scores", "ratio"),
    "runtime.policies:TokenBucket.threshold": ("self", "tokens"),
    "server.app:create_app": ("backend",),
    "server.backends:Backend.decode": (),
    "server.backends:Backend.detect": (),
    "server.hosting:serve": ("app", "host", "port", "token", "max_bytes"),
}


@pytest.mark.parametrize("words", COMMANDS, ids=" ".join)
def test_the_command_is_understood(words, tmp_path, monkeypatch):
    stop_after_parsing(PAGES.values(), tmp_path, monkeypatch)
    check(words)


@pytest.mark.parametrize("name", PAGES)
def test_the_flags_and_settings_in_the_text_exist(name):
    assert not list(unknown_spans(spans(PAGES[name])))


@pytest.mark.parametrize("name", NAMES)
def test_the_names_in_the_text_exist(name):
    found = pkgutil.resolve_name(name if name.startswith("datamodules") else f"oric_lightning.{name}")
    if shown := NAMES[name]:
        signature = inspect.signature(found)
        assert tuple(signature.parameters)[: len(shown)] == shown
        signature.bind(*shown)


@pytest.mark.parametrize(
    "name", [name for name in PAGES if blocks(PAGES[name], "python") and name != "depth.md"]
)
def test_the_python_runs(name, in_folder, url):
    reader.run_python(PAGES[name], url)


def test_the_depth_sketch_finds_an_object():
    np.testing.assert_allclose(reader.run_depth_sketch(PAGES["depth.md"]), [CRATE.centre], atol=0.05)


def test_the_device_offloads(in_folder, url, capsys):
    assert reader.offloading_statuses(PAGES["deployment.md"], url, capsys) == {"local", "offloaded"}


def test_an_own_network_trains_and_exports(in_folder):
    assert (reader.export_own_network(PAGES["training.md"], "released") / "decision.onnx").is_file()
