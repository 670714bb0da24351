"""What is detected again when a copy of `photos` changes, and how much the stored maps grow."""

import argparse
import shutil
import tempfile
from pathlib import Path

import cv2

from benchmarks import real_data
from benchmarks.counting import Counting, take_count
from benchmarks.stopwatch import Stopwatch
from datamodules.detector_pass import run_detector


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--imgsz", type=int, default=160)
    imgsz = parser.parse_args().imgsz
    with tempfile.TemporaryDirectory() as name:
        work, weights = Path(name), real_data.root() / "weights" / "yolov8n.pt"
        photos = shutil.copytree(real_data.root() / "photos" / "images", work / "images")
        photos.chmod(0o700)
        files = sorted(photos.rglob("*.jpg"))
        detector = Counting(weights, imgsz, tally=str(work / "tally"))

        def row(title, files):
            with Stopwatch() as watch:
                run_detector(detector, {file.stem: file for file in files}, work / "cache", ["backbone"])
            maps = sum(file.stat().st_size for file in work.glob("cache/detections/*/maps-*.data"))
            print(f"{title:26}{len(files):7,}{take_count(work / 'tally'):10,}{maps:14,}{watch.cpu:8.2f}")

        print(f"{'':26} images  detected  bytes of maps   CPU s")
        row("Cold", files)
        row("Warm", files)
        cv2.imwrite(str(photos / "new.jpg"), cv2.imread(str(files[0]))[::-1])
        row("One image added", [*files, photos / "new.jpg"])
        row("A subset", files[::3])
        for file in files:
            file.chmod(0o600)
        row("After chmod", files)
        moved = photos.rename(work / "moved")
        row("The folder moved", [moved / file.relative_to(photos) for file in files])


if __name__ == "__main__":
    main()
