import csv
import json
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
import torch

from datamodules import demo
from datamodules.sources import DemoFootage, load_pair
from exports.bundle import export
from oric_lightning.boxes.read import read_labels
from oric_lightning.boxes.table import Boxes
from oric_lightning.cli.main import main
from oric_lightning.detectors.stages import crossing, layer_of, with_light_head
from oric_lightning.detectors.yolo import YoloDetector
from oric_lightning.detectors.yolo_network import run_layers
from oric_lightning.detectors.yolo_weights import import_ultralytics, load_model, save_safetensors
from oric_lightning.estimators.detection_exit import DetectionExit, Schedule
from oric_lightning.experiment.partition import HEAD_IMAGES, WEIGHTS, Remainder, train_head
from oric_lightning.metrics.ranking import mean_average_precision
from oric_lightning.runtime.bundle import Bundle
from oric_lightning.runtime.device import Device
from oric_lightning.runtime.errors import InputError
from oric_lightning.runtime.images import read_image
from oric_lightning.runtime.stream import Limits
from oric_lightning.runtime.tensors import decode_tensors, encode_tensors, payload_size
from oric_lightning.runtime.wire import Payload
from oric_lightning.server.tail import TailBackend

KEY = "0123456789abcdef"


@pytest.fixture(scope="module")
def partitioned(tmp_path_factory, cache):
    run = tmp_path_factory.mktemp("partitioned")
    quick = "data.count=160 share=0.5 protocol.folds=2 protocol.workers=1 head.schedule.batch_size=8"
    plain = "head.schedule.epochs=12 refine.rescore=false refine.merge=false logger.mode=disabled"
    main(["partition", f"run_dir={run}", f"cache_dir={cache}", *quick.split(), *plain.split()])
    export(run, run / "bundle")
    return SimpleNamespace(run=run, bundle=run / "bundle", data=read_labels(demo.write_demo(cache, 160, 0)))


@pytest.mark.parametrize("name", ["yolov5n", "yolov8n", "yolo11n", "yolo26n"])
def test_the_weak_detector_starts_with_the_whole_models_layers(name, tmp_path):
    torch.manual_seed(0)
    pixels, whole = (
        torch.rand(2, 3, 64, 64),
        import_ultralytics().nn.tasks.DetectionModel(f"{name}.yaml", verbose=False),
    )
    for layer in whole.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.bias.data.normal_()
    whole = whole.eval().requires_grad_(False).fuse(verbose=False)
    cut = layer_of(whole, "backbone")
    save_safetensors(with_light_head(whole, cut, ("a", "b"), 64, 2), tmp_path / "exit.safetensors")
    weak = load_model(tmp_path / "exit.safetensors")
    for layer in crossing(whole, cut, 64):
        got, expected = (run_layers(model, {-1: pixels}, layer)[layer] for model in (weak, whole))
        torch.testing.assert_close(got, expected, atol=5e-3, rtol=5e-3)
    assert weak(pixels)[0].shape == (2, 4 + 2, 4 * 4 + 2 * 2)


def test_cutting_a_model_runs_no_code_from_its_architecture(tmp_path):
    model = import_ultralytics().nn.tasks.DetectionModel("yolov8n.yaml", verbose=False)
    model.yaml["activation"] = f"__import__('os').mkdir({str(tmp_path / 'ran')!r}) or nn.SiLU()"
    torch.save({"model": model}, tmp_path / "model.pt")
    whole = load_model(tmp_path / "model.pt")
    with pytest.raises(InputError, match="architecture"):
        with_light_head(whole, layer_of(whole, "backbone"), ("a",), 64, 2)
    assert not (tmp_path / "ran").exists()


def test_a_cut_outside_the_backbone_is_refused():
    whole = demo.demo_detector("strong", "cpu").model
    for cut in (2, 15):
        with pytest.raises(InputError, match="layer from 5 to 9"):
            with_light_head(whole, cut, ("a",), 160, 2)


def test_the_heads_images_are_kept_apart_and_it_learns(partitioned):
    used = set(json.loads((partitioned.run / "head-images.json").read_text()))
    with (partitioned.run / "scores.csv").open() as file:
        scored = {row["image"] for row in csv.DictReader(file)}
    assert len(used) == len(scored) == 80 and used | scored == set(partitioned.data.labels.images)
    figures = json.loads((partitioned.run / "metrics.json").read_text())["map"]
    assert 0.03 < figures["weak"] < figures["strong"]


def test_the_tail_gives_the_whole_models_map_from_tensors(partitioned, server):
    weights, data = str(demo.weights_file("strong")), partitioned.data
    command = "from oric_lightning.cli.main import main; main()"
    server.run(["-c", command, "tail", str(partitioned.bundle), weights, "--port", str(server.port)])
    images, labels = [read_image(file) for file in data.files[:40]], data.labels.take(np.arange(40))

    def mean_ap(found):
        return mean_average_precision(Boxes.from_detections(labels.images, labels.classes, found), labels)

    expected = mean_ap(demo.demo_detector("strong", "cpu").detect(images).detections)
    bundle = Bundle(partitioned.bundle, provider="cpu", threads=1)
    for send_tensors in (False, True):
        device = Device(bundle, server.url, 1.0, limits=Limits(deadline=60), send_tensors=send_tensors)
        results = list(device.run(images))
        assert {result.status for result in results} == {"offloaded"}
        assert mean_ap([result.detections for result in results]) == pytest.approx(expected, abs=0.02)
    assert {result.sent_bytes for result in results} == {
        payload_size(bundle.manifest["weak"]["cut"]["shapes"])
    }


def test_unlabelled_videos_are_split_by_clip_and_restricted_to_some_classes(tmp_path):
    data = DemoFootage(clips=4, length=6, labels="teacher", only=["disc", "square"])
    whole, head = demo.demo_detector("strong"), DetectionExit(schedule=Schedule(epochs=1, batch_size=6))
    train_head(data, whole, head, 0.5, 0, tmp_path, tmp_path)
    weak = YoloDetector(tmp_path / WEIGHTS, whole.imgsz)
    pair, _ = load_pair(
        Remainder(data, tmp_path / HEAD_IMAGES), weak, YoloDetector(str(whole.weights), 160), tmp_path
    )
    assert weak.classes == pair.labels.classes == ("disc", "square")
    assert pair.teacher and [len(run) for run in pair.frames.runs] == [6, 6]


def test_the_tail_refuses_another_model(partitioned):
    with pytest.raises(SystemExit, match="not the model that this bundle was cut from"):
        main(["tail", str(partitioned.bundle), str(demo.weights_file("weak"))])


def test_the_tail_runs_no_earlier_layer_and_keeps_a_mixed_batch_in_order(scenes):
    whole = YoloDetector(demo.weights_file("strong"), 160, conf=0.3, device="cpu")
    backend, ran = TailBackend(whole, 9), []
    for layer in backend._network.model:
        layer.register_forward_hook(lambda layer, *_: ran.append(layer.i))
    expected, maps = whole.detect(scenes[:3], backend.cut["taps"])
    payloads = [
        encode_tensors([values[index] for values in maps.values()], backend.cut["key"], scenes[index].shape)
        for index in range(3)
    ]
    payloads[1] = Payload(cv2.imencode(".png", scenes[1])[1].tobytes())
    for got, own in zip(backend.detect(list(map(backend.decode, payloads))), expected, strict=True):
        np.testing.assert_allclose(np.sort(got.xyxy, axis=0), np.sort(own.xyxy, axis=0), atol=0.01)
    assert ran == list(range(10, 23))


def test_tensors_come_back_within_half_a_step_and_bad_ones_are_refused():
    rng, shapes = np.random.default_rng(0), [(3, 5, 7), (2, 1, 1)]
    tensors = [
        (rng.normal(size=shape) * rng.uniform(0, 50, (shape[0], 1, 1))).astype("f4") for shape in shapes
    ]
    data = encode_tensors(tensors, KEY, (480, 640, 3)).data
    decoded, image_shape = decode_tensors(data, KEY, shapes)
    assert image_shape == (480, 640)
    for got, sent in zip(decoded, tensors, strict=True):
        assert (np.abs(got - sent) <= np.ptp(sent, axis=(1, 2), keepdims=True) / 510 + 1e-4).all()
    not_finite = data[:28] + np.float32("nan").tobytes() + data[32:]
    other_key, no_size = (encode_tensors(tensors, *rest).data for rest in (("f" * 16, (1, 1)), (KEY, (0, 0))))
    for bad in (b"", data[:-1], data + b"0", b"\2" + data[1:], not_finite, other_key, no_size):
        with pytest.raises(InputError):
            decode_tensors(bad, KEY, shapes)
