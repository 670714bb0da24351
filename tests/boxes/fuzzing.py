"""Damaged files must give a result or a one-line InputError.

python -m tests.boxes.fuzzing [CPU_SECONDS] [SEED]
"""

import itertools
import random
import re
import sys
import tempfile
import time
import traceback
import warnings
from collections import Counter
from functools import partial
from pathlib import Path

import numpy as np

from oric_lightning.boxes.footage_labels import label_footage
from oric_lightning.boxes.frames import Clip, Frames
from oric_lightning.boxes.read import read_labels, read_outputs
from oric_lightning.runtime.errors import InputError
from tests.boxes import clips, exports, writers
from tests.builders import learnable_pair

# fmt: off
PIECES = [
    b"", b" ", b"\n", b"\r", b"\t", b",", b";", b"#", b'"', b"\\", b"/", b"..", b"~", b"\0", b"\xff",
    b"\xef\xbb\xbf", b"0", b"1", b"-1", b"2", b"0.5", b"1e308", b"-1e308", b"1e-320", b"99999", b"9" * 30,
    b"9" * 5000, b"nan", b"inf", b"NaN", b"null", b"true", b"[]", b"{}", b'""', b"[[1]]", b"[" * 3000, b"\\n",
    b"\\u0000", b"\\ud800", b"&#10;", b"<a/>", b"&x;", b"*a", b"!!binary", b"val", b"DontCare", b"x" * 300,
    "\u00b2".encode(), "\u0663".encode(),
]
# fmt: on
_TOKEN = re.compile(rb'-?[0-9.]+|"[^"]*"|\w+|\[[^][]*\]|<[^>]*>')


def damaged(data, rng):
    for _ in range(rng.choice((1, 1, 2, 5))):
        spans = [match.span() for match in _TOKEN.finditer(data)] or [(0, 0)]
        (start, stop), (other, end) = rng.choice(spans), rng.choice(spans)
        piece, lines = rng.choice(PIECES), data.splitlines(keepends=True)
        data = rng.choice(
            [
                *[data[:start] + piece + data[stop:]] * 4,
                data[: start + 1] + piece + data[start + 1 :],
                data[:start] + data[other:end] + data[stop:],
                data.replace(data[start:stop] or b" ", piece[:40]),
                data[:start] + data[end:] if start < end else data[:start],
                b"".join(rng.choices(lines, k=len(lines))),
            ]
        )
    return data


def cases(root):
    """(the folder to damage, how to read it), for each layout and format."""
    pair, rng = learnable_pair(images=3), np.random.default_rng(0)
    for layout in exports.LAYOUTS:
        layout({"val": pair.labels}, folder := root / layout.__name__)
        yield folder, partial(read_labels, folder)
    writers.write(
        root / "pose" / "data.yaml", "path: .\nval: images\nkpt_shape: [1, 3]\nnc: 1\nnames:\n 0: a"
    )
    writers.write(root / "pose" / "labels" / "a.txt", "0 .5 .5 .2 .2 .5 .5 2\n0 .1 .1 .9 .1 .9 .5 .1 .5 7")
    yield root / "pose", partial(read_labels, root / "pose")

    dataset = read_labels(writers.coco_labels(pair.labels, root / "labels"))
    for name in ("yolo", "npy", "pixel", "devkit", "coco", "ultralytics", "parquet"):
        path = getattr(writers, f"{name}_outputs")(pair.weak, root / name / "out")
        yield root / name, partial(read_outputs, path, dataset)
    place = dict.fromkeys(("center_x", "center_y", "width", "height"), 0.5)
    found = {"class_id": 0, "name": "class0", "relative_coordinates": place, "confidence": 0.5}
    path = writers.write(
        root / "darknet" / "a.json", [{"frame_id": 1, "filename": "0.png", "objects": [found]}]
    )
    yield path.parent, partial(read_outputs, path, dataset)

    table = clips.random_table(rng, 4)
    meta = "<size>4</size><start_frame>0</start_frame><stop_frame>3</stop_frame><source>a.mp4</source>"
    writers.write(
        root / "mot" / "a" / "seqinfo.ini", "[Sequence]\nframeRate=25\nseqLength=4\nimWidth=96\nimHeight=64"
    )
    files = {
        "mot/a/gt/gt.txt": clips.mot(table, scored=True),
        "mot17/a.txt": "1,1,9,9,20,20,1,1,1\n2,2,9,9,20,20,0,7,0.5",
        "kitti/a.txt": clips.kitti([*table, (0, "DontCare", (1, 1, 9, 9), 1)], scored=True),
        "cvat/annotations.xml": clips.cvat(table, meta),
        "videos/set.json": clips.coco({"a": table, "b": table}),
    }
    frames = Frames.of([f"a/{at}" for at in range(4)], stated_sizes=np.tile(clips.SIZE, (4, 1)) * 1.0)
    frames = frames.in_clips([Clip("a")], np.zeros(4, int), np.arange(4))
    tracks = read_labels(writers.write(root / "tracks" / "a.xml", clips.cvat(table)))
    for name, content in files.items():
        file, folder = writers.write(root / name, content), root / name.split("/")[0]
        yield folder, partial(read_labels, folder)
        yield folder, partial(label_footage, frames, folder, folder, None)
        yield folder, partial(read_outputs, file, tracks)


def outcomes(root, seed):
    """For each damaged file without end: `read`, `refused`, or a description of the fault."""
    rng = random.Random(seed)
    listed = [
        (read, [file for file in sorted(folder.rglob("*.*")) if file.suffix != ".png"])
        for folder, read in cases(root)
    ]
    for read, files in itertools.cycle(listed):
        file = rng.choice(files)
        whole = file.read_bytes()
        file.write_bytes(data := damaged(whole, rng))
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("error")
                "".join(read().notes).encode()
            yield "read"
        except InputError as error:
            is_line = len(str(error).splitlines()) == 1
            yield "refused" if is_line else f"several lines: {str(error)[:300]!r}"
        except Exception as error:
            place = traceback.extract_tb(error.__traceback__)[-1]
            yield f"{error!r:.200} at {place.filename}:{place.lineno}\n    {file.name}: {data[:400]!r}"
        file.write_bytes(whole)


if __name__ == "__main__":
    seconds, seed = map(int, [*sys.argv[1:], *["60", "0"][len(sys.argv) - 1 :]])
    counts = Counter()
    with tempfile.TemporaryDirectory() as name:
        for outcome in outcomes(Path(name), seed):
            kind = outcome if outcome in ("read", "refused") else "faults"
            counts[kind] += 1
            if kind == "faults":
                print(outcome, flush=True)
            if time.process_time() > seconds:
                break
    print(dict(counts))
    sys.exit(counts["faults"] > 0)
