"""COCO and VOC, found on disk or fetched from a loopback server."""

import io
import json
import tarfile
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from datamodules.downloads import download_archive
from datamodules.sources import Coco, Voc
from oric_lightning.boxes.classes import VOC
from oric_lightning.runtime.errors import InputError
from tests.boxes import writers
from tests.builders import learnable_pair

LABELS = learnable_pair(images=3).labels
ANNOTATIONS = {"annotations/instances_val2017.json": json.dumps(writers.coco_document(LABELS))}
VOC_FILES = {
    "VOCdevkit/VOC2007/Annotations/000001.xml": writers.voc_xml([("dog", (1, 1, 9, 9), "")]),
    "VOCdevkit/VOC2007/ImageSets/Main/test.txt": "000001\n",
    "VOCdevkit/VOC2007/JPEGImages/000001.jpg": "",
}


def zipped(files):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for name, text in files.items():
            archive.writestr(name, text)
    return buffer.getvalue()


def tarred(files):
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w") as archive:
        for name, text in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(text)
            archive.addfile(member, io.BytesIO(text.encode()))
    return buffer.getvalue()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        host = self.server
        start = int(self.headers.get("Range", "bytes=0-")[6:-1]) * host.resumes
        host.requests.append((self.path, start))
        if self.path not in host.files:
            self.send_error(404)
            return
        body = host.files[self.path][start:]
        self.send_response(206 if start else 200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body[: host.cut_at])

    def log_message(self, *arguments):
        pass


@pytest.fixture
def host(tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    (tmp_path / "here").mkdir()
    monkeypatch.chdir(tmp_path / "here")
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.url, server.requests = f"http://127.0.0.1:{server.server_port}", []
        server.cut_at, server.resumes = None, True
        server.files = {
            "/annotations/annotations_trainval2017.zip": zipped(ANNOTATIONS),
            "/zips/val2017.zip": zipped({f"val2017/{image}.png": "" for image in LABELS.images}),
            "/voc2007/VOCtest_06-Nov-2007.tar": tarred(VOC_FILES),
        }
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def test_coco_is_downloaded_once_and_its_images_only_if_needed(host, tmp_path, capsys):
    data = Coco(url=host.url)
    assert data.read(tmp_path, pixels=False).labels.counts.tolist() == LABELS.counts.tolist()
    assert len(host.requests) == 1
    assert "annotations_trainval2017.zip: 100%" in capsys.readouterr().err
    for _ in range(2):
        assert [file.exists() for file in data.read(tmp_path, pixels=True).files] == [True] * 3
    assert len(host.requests) == 2


def test_voc_is_downloaded_with_all_its_classes(host, tmp_path):
    dataset = Voc(url=host.url).read(tmp_path, pixels=True)
    assert (dataset.labels.classes, dataset.labels.images, dataset.has_pixels) == (VOC, ("000001",), True)


def test_data_on_disk_is_found_and_left_alone(host, tmp_path):
    for name, text in ({f"coco/{name}": text for name, text in ANNOTATIONS.items()} | VOC_FILES).items():
        writers.write(tmp_path / "datasets" / name, text)
    before = writers.snapshot(tmp_path / "datasets")
    for root in (None, tmp_path / "datasets"):
        assert len(Coco(url=host.url, root=root).read(tmp_path / "cache", pixels=False).labels.images) == 3
        assert Voc(url=host.url, root=root).read(tmp_path / "cache", pixels=True).has_pixels
    assert host.requests == []
    assert Coco(url=host.url).read(tmp_path / "cache", pixels=True).has_pixels
    assert writers.snapshot(tmp_path / "datasets") == before


def test_wrong_settings_download_nothing(host, tmp_path):
    with pytest.raises(InputError, match=r"data\.root: 'typo' does not exist"):
        Coco(url=host.url, root="typo").read(tmp_path, pixels=True)
    with pytest.raises(InputError, match="2012 val"):
        Voc(url=host.url, year=2012).read(tmp_path, pixels=True)
    assert host.requests == []


@pytest.mark.parametrize("resumes", [True, False])
def test_an_interrupted_download_goes_on(host, resumes, tmp_path):
    url = f"{host.url}/annotations/annotations_trainval2017.zip"
    host.cut_at, host.resumes = 100, resumes
    with pytest.raises(InputError, match="Run again to resume"):
        download_archive(url, tmp_path)
    host.cut_at = None
    [(name, text)] = ANNOTATIONS.items()
    assert (download_archive(url, tmp_path) / name).read_text() == text
    assert host.requests[-1][1] == 99 * resumes
    assert not list(tmp_path.rglob("*.part"))


def test_a_missing_or_damaged_archive_is_named(host, tmp_path):
    with pytest.raises(InputError, match=r"gone\.zip .*404.*data\.root"):
        download_archive(f"{host.url}/gone.zip", tmp_path)
    host.files["/a.zip"] = b"<html>Please log in</html>"
    with pytest.raises(InputError, match="not a sound archive"):
        download_archive(f"{host.url}/a.zip", tmp_path)
    host.files["/a.zip"] = zipped({"a.txt": "whole"})
    assert (download_archive(f"{host.url}/a.zip", tmp_path) / "a.txt").read_text() == "whole"


def test_a_tar_unpacks_on_a_python_without_filters(host, tmp_path, monkeypatch):
    real = tarfile.TarFile.extractall
    monkeypatch.setattr(tarfile.TarFile, "extractall", lambda self, path, members: real(self, path, members))
    host.files["/a.tar"] = tarred({"./a/b.txt": "x"})
    assert (download_archive(f"{host.url}/a.tar", tmp_path) / "a/b.txt").read_text() == "x"


def test_an_archive_cannot_write_outside_its_folder(host, tmp_path):
    host.files["/a.tar"] = tarred({"../escaped.txt": "x"})
    with pytest.raises(InputError, match="not a sound archive"):
        download_archive(f"{host.url}/a.tar", tmp_path)
    assert not list(tmp_path.rglob("escaped.txt"))
