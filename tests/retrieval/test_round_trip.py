import json
import shutil

import cv2
import httpx
import numpy as np
import pytest
from starlette.testclient import TestClient

from oric_lightning.cli.main import main
from oric_lightning.retrieval.client import RetrievalClient
from oric_lightning.retrieval.gallery import Gallery
from oric_lightning.retrieval.server import create_app
from oric_lightning.runtime.errors import InputError
from tests.server.conftest import ServerProcess

LABELS = ("007", "café au lait", "plain")
TOKEN = "a-token-for-this-test"


def picture(label, seed):
    """A class's pattern under noise, at a size of its own."""
    rng = np.random.default_rng([label, seed])
    pattern = np.random.default_rng(label).uniform(40, 215, (6, 6, 3)) + rng.normal(0, 12, (6, 6, 3))
    return cv2.resize(pattern.clip(0, 255).astype(np.uint8), rng.integers(40, 90, 2).tolist())


def retrieve(*arguments):
    main(["retrieve", *map(str, arguments)])


@pytest.fixture
def file(tmp_path, capsys):
    for label, name in enumerate(LABELS):
        (tmp_path / "classes" / name).mkdir(parents=True)
        for seed in range(6):
            cv2.imwrite(str(tmp_path / "classes" / name / f"{seed}.PNG"), picture(label, seed))
    (tmp_path / "classes/.DS_Store").write_bytes(b"")
    retrieve("build", tmp_path / "classes", "--out", tmp_path / "gallery.npz", "--components", 8)
    assert "18 images of 3 classes, 16 bytes a query" in capsys.readouterr().out
    return tmp_path / "gallery.npz"


def test_the_round_trip_over_http_follows_a_new_gallery(file, tmp_path, capsys, monkeypatch):
    queries = [picture(label, 99) for label in range(3)]
    server = ServerProcess()
    try:
        command = ["retrieve", "serve", str(file), "--port", str(server.port)]
        server.run(["-c", "from oric_lightning.cli.main import main; main()", *command], TOKEN)

        def cache():
            headers = {"Authorization": f"Bearer {TOKEN}"}
            return httpx.get(f"{server.url}/v1/gallery", headers=headers, trust_env=False).json()["cache"]

        with pytest.raises(InputError, match="refused the token"):
            RetrievalClient(server.url)
        client = RetrievalClient(server.url, TOKEN)
        matches = client.query(queries * 2, k=3)
        assert [match.label for match in matches] == list(LABELS) * 2
        assert matches[:3] == Gallery.load(file).query(queries, k=3)
        assert (cache()["hits"], cache()["misses"]) == (3, 3)

        # The same pictures, so the same features: only an emptied cache gives the new name.
        (tmp_path / "classes/plain").rename(tmp_path / "classes/renamed")
        retrieve("build", tmp_path / "classes", "--out", file, "--components", 8)
        assert client.query(queries, k=3)[2].label == "renamed"
        assert (cache()["hits"], cache()["misses"]) == (0, 3)
        client.close()

        monkeypatch.setenv("ORIC_TOKEN", TOKEN)
        capsys.readouterr()
        retrieve("query", tmp_path / "classes/007/2.PNG", "--server", server.url)
        nearest = {"image": "007/2.PNG", "label": "007", "distance": pytest.approx(0, abs=0.05)}
        assert json.loads(capsys.readouterr().out)["neighbours"] == [nearest]
    finally:
        server.close()


def test_the_cache_is_bounded_and_bad_requests_are_refused(file):
    http, version = TestClient(create_app(file, cache_size=4)), Gallery.load(file).version

    def status(features, **parameters):
        body = np.array(features, "<f2").tobytes()
        return http.post("/v1/match", params={"version": version, **parameters}, content=body).status_code

    assert {status([value] * 8) for value in range(10)} == {200}
    assert http.get("/v1/gallery").json()["cache"]["currsize"] == 4
    assert [status([0] * 7), status([np.nan] * 8), status([0] * 8, k=0)] == [422] * 3
    assert status([0] * 8, version="old") == 412
    file.write_text("half a copy")
    assert status([0] * 8) == 200  # the previous gallery


def test_neighbours_vote_and_a_tie_goes_to_the_nearest(file):
    features = np.array([[0], [1], [2]], np.float16)
    gallery = Gallery(Gallery.load(file).encoder, features, np.array(["z", "a", "a"]), np.array(list("123")))
    assert [gallery.search(features[:1], k)[0].label for k in (1, 2, 3, 50)] == ["z", "z", "a", "a"]


def test_a_colour_gallery_answers_for_a_folder(file, tmp_path, capsys):
    retrieve("build", tmp_path / "classes", "--out", file, "--colour", "--size", 8)
    retrieve("query", tmp_path / "classes/plain", "--gallery", file, "-k", 3)
    assert [json.loads(line)["label"] for line in capsys.readouterr().out.splitlines()[1:]] == ["plain"] * 6


def test_bad_input_is_named_and_leaves_the_gallery_alone(file, tmp_path):
    before, folder = file.read_bytes(), tmp_path / "classes"
    with pytest.raises(SystemExit, match="expected a gallery of format 1"):
        retrieve("query", folder, "--gallery", folder / "007/0.PNG")
    with pytest.raises(SystemExit, match="pixels x components"):
        retrieve("build", folder, "--out", file, "--size", 1000)
    (folder / "plain/broken.jpg").write_text("not a picture")
    with pytest.raises(SystemExit, match=r"broken\.jpg"):
        retrieve("build", folder, "--out", file)
    shutil.copy(folder / "007/0.PNG", folder / "loose.png")
    with pytest.raises(SystemExit, match=r"loose\.png is in none"):
        retrieve("build", folder, "--out", file)
    assert file.read_bytes() == before


def test_each_detected_object_is_looked_up(real_data, tmp_path, capsys):
    photo = real_data / "rgbd/kitchen/frame-000198.color.jpg"
    image = cv2.imread(str(photo))
    for name, part in (
        ("mug", image[383:448, 343:406]),
        ("seat", image[322:, 62:255]),
        ("wall", image[:150]),
    ):
        (tmp_path / name).mkdir()
        cv2.imwrite(str(tmp_path / name / "0.png"), part)
    retrieve("build", tmp_path, "--out", tmp_path / "gallery.npz", "--colour")
    retrieve(
        "query", photo, "--gallery", tmp_path / "gallery.npz", "--weights", real_data / "weights/yolo26n.pt"
    )
    found = [json.loads(line) for line in capsys.readouterr().out.splitlines()[1:]]
    assert {("cup", "mug"), ("chair", "seat")} <= {(match["detected"], match["label"]) for match in found}
