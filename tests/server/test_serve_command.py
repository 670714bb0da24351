import json

import numpy as np
import pytest

from datamodules.demo import demo_detector, scenes
from oric_lightning.cli.main import main
from oric_lightning.runtime.client import Client
from oric_lightning.runtime.errors import InputError
from oric_lightning.runtime.images import decode_image
from oric_lightning.runtime.sources import Frame

TOKEN = "a-token-for-these-tests"


def test_the_demo_detector_is_served_under_a_bundles_classes(server, tmp_path):
    classes = ["renamed", *scenes.CLASSES[:0:-1]]
    manifest = {"classes": classes, "class_map": {scenes.CLASSES[0]: "renamed"}}
    (tmp_path / "manifest.json").write_text(json.dumps(manifest))
    (tmp_path / "token").write_text(TOKEN + "\n")
    settings = [f"port={server.port}", f"bundle='{tmp_path}'", f"token_file='{tmp_path / 'token'}'"]
    server.run(["-c", "from oric_lightning.cli.main import main; main()", "serve", *settings])

    payload = Frame("scene", scenes.draw_scene(0, 0)[0]).payload()
    (expected,) = demo_detector("strong").detect([decode_image(payload.data)]).detections
    client = Client(server.url, classes, TOKEN)
    found = client.detect(payload, 60).detections
    client.close()
    assert len(expected.score)
    np.testing.assert_allclose(found.xyxy, expected.xyxy, atol=1e-4)
    np.testing.assert_array_equal(found.class_id, -expected.class_id % len(classes))
    with pytest.raises(InputError, match="refused the token"):
        Client(server.url, classes).check(60)
    assert TOKEN not in server.kill()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (["host=0.0.0.0"], "needs a token"),
        (["queue_size=many"], "queue_size: expected a whole number"),
        (["strong=yolo"], "strong.weights"),
        (["strong=saved", "strong.path=boxes"], "a detector that it can run"),
        (["bundle=no-such-bundle"], "manifest.json is missing"),
    ],
)
def test_bad_settings_are_named(settings, message, monkeypatch):
    monkeypatch.delenv("ORIC_TOKEN", raising=False)
    monkeypatch.setattr("oric_lightning.cli.serve.serve", lambda *arguments: pytest.fail("it would listen"))
    with pytest.raises(SystemExit, match=message):
        main(["serve", *settings])
