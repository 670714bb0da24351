"""Checkpoints of the first release, which kept their detectors only as Hydra settings."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from datamodules.demo import demo_detector
from oric_lightning.detectors.description import Description, describe, stored_weights


def migrated(config: Mapping[str, Any]) -> dict[str, Any]:
    """The keys "detectors", "class_map" and "cut" for a checkpoint that has only this "config"."""

    def described(settings: Mapping[str, Any]) -> dict[str, Any]:
        kind = ":".join(settings["_target_"].rsplit(".", 1))
        arguments = {name: value for name, value in settings.items() if not name.startswith("_")}
        if kind == "datamodules.demo:demo_detector":
            demo = describe(demo_detector(**arguments), classes=())
            return {"kind": demo.kind, "arguments": demo.arguments}
        if kind.endswith(":YoloDetector"):
            arguments.setdefault("imgsz", 640)
        for name, value in arguments.items():
            if isinstance(value, Mapping) and "_target_" in value:
                arguments[name] = described(value)
            elif name == "weights" and value:
                arguments[name] = stored_weights(str(value), Path(config.get("working_dir", "")))
        return {"kind": kind, "arguments": arguments}

    weak, strong = Description(classes=config.get("weak_classes")), Description()
    if "weak_fingerprint" in config:
        weak = Description(**described(config["weak"]), fingerprint=config["weak_fingerprint"])
    if not config.get("strong", {}).get("_target_", "SavedOutputs").endswith("SavedOutputs"):
        strong = Description(**described(config["strong"]))  # its fingerprint was not kept
    return {
        "detectors": {"weak": weak.to_json(), "strong": strong.to_json()},
        "class_map": config.get("data", {}).get("class_map"),
        "cut": config.get("cut"),
    }
