import numpy as np
import pytest
import torch
from torchvision.models import get_model

from oric_lightning.detectors.torchvision import TorchvisionDetector
from oric_lightning.runtime.errors import InputError
from tests.detectors.comparing import assert_same_boxes

SSDLITE, FASTER_RCNN = "ssdlite320_mobilenet_v3_large", "fasterrcnn_mobilenet_v3_large_320_fpn"


def tensor(image):
    return torch.from_numpy(image[..., ::-1].copy()).permute(2, 0, 1) / 255


def random_model(architecture, scenes, **options):
    """Untrained, with its batch norms set from the scenes so that its output depends on the image."""
    torch.manual_seed(0)
    model = get_model(architecture, weights_backbone=None, **options).eval()
    for layer in model.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.train().momentum = 1.0
    with torch.no_grad():
        model([tensor(image) for image in scenes[:4]])
    return model.eval().requires_grad_(False)


@pytest.mark.parametrize(
    ("architecture", "limits", "backbone"),
    [
        (SSDLITE, {"score_thresh": 0.01, "detections_per_img": 10}, (480, 10, 10)),
        (FASTER_RCNN, {"box_score_thresh": 0.01, "box_detections_per_img": 10}, (960, 10, 10)),
    ],
)
def test_boxes_equal_the_librarys_and_maps_have_one_shape(architecture, limits, backbone, scenes, tmp_path):
    model = random_model(architecture, scenes, num_classes=3, **limits)
    torch.save(model.state_dict(), tmp_path / "own.pth")
    detector = TorchvisionDetector(
        architecture, tmp_path / "own.pth", ["cat", "dog"], max_det=10, device="cpu"
    )
    images = [scenes[0][:60], scenes[1][:, :70], scenes[2][:120, :120]]

    detections, maps = detector.detect(
        images, ["backbone", "head_small", "head_medium", "head_large", "pixels"]
    )

    assert detector.classes == ("cat", "dog")
    for found, image in zip(detections, images, strict=True):
        (expected,) = model([tensor(image)])
        xyxy = expected["boxes"].numpy() / np.tile(image.shape[1::-1], 2)
        assert len(xyxy) == 10
        assert_same_boxes(found, xyxy, expected["labels"] - 1, expected["scores"], tolerance=1e-3)
    assert (maps["backbone"].shape, maps["pixels"].shape) == ((3, *backbone), (3, 3, 64, 64))
    head_inputs = list(model.backbone(model.transform([tensor(images[2])])[0].tensors).values())
    np.testing.assert_allclose(maps["head_small"][2], head_inputs[0][0], atol=1e-2)


def test_official_weights_give_cocos_80_classes_without_gaps(scenes, tmp_path, monkeypatch):
    model = random_model(SSDLITE, scenes)
    torch.save(model.state_dict(), tmp_path / "coco.pth")
    monkeypatch.setattr("oric_lightning.detectors.torchvision.download", lambda url: tmp_path / "coco.pth")
    detector = TorchvisionDetector(SSDLITE, device="cpu", max_det=20)
    (found,) = detector.detect(scenes[:1]).detections
    (expected,) = model([tensor(scenes[0])])
    names = [detector._official.meta["categories"][label] for label in expected["labels"][:20]]
    assert len(detector.classes) == 80
    assert [detector.classes[index] for index in found.class_id] == [name for name in names if name != "N/A"]

    with pytest.raises(InputError, match=r"coco\.pth: expected the state dict .* with 1 classes"):
        TorchvisionDetector(SSDLITE, tmp_path / "coco.pth", ["cat"]).detect(scenes[:1])


def test_an_ssdlite_that_started_from_the_imagenet_backbone(scenes, tmp_path, monkeypatch):
    imagenet = get_model("mobilenet_v3_large").state_dict()
    monkeypatch.setattr("torchvision.models.WeightsEnum.get_state_dict", lambda *_, **__: imagenet)
    torch.save(get_model(SSDLITE, num_classes=2).state_dict(), tmp_path / "own.pth")
    detector = TorchvisionDetector(SSDLITE, tmp_path / "own.pth", ["cat"], device="cpu")
    assert detector.detect(scenes[:1], ["backbone"]).maps["backbone"].shape == (1, 960, 10, 10)


def test_an_unknown_architecture_lists_the_known_ones():
    with pytest.raises(InputError, match=SSDLITE):
        TorchvisionDetector("ssdlite")
