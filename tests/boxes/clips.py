"""Objects in clips, and each video format. A table's rows are (position, class, box, score)."""

import numpy as np

from tests.boxes.writers import text, write

SIZE = (96, 64)
CLASSES = ("car", "person")


def random_table(rng, length, classes=CLASSES, step=1):
    """One or two objects in every `step`th frame, away from the edges."""
    table = []
    for position in range(0, length, step):
        for _ in range(rng.integers(1, 3)):
            left, top = rng.integers(8, 30, 2).tolist()
            box = (left, top, left + int(rng.integers(8, 50)), top + int(rng.integers(8, 26)))
            table.append((position, str(rng.choice(classes)), box, int(rng.integers(1, 1000)) / 1000))
    return table


def mot(table, scored=False):
    rows = [
        [position + 1, -1, x1, y1, x2 - x1, y2 - y1, score if scored else 1, -1, -1, -1]
        for position, _, (x1, y1, x2, y2), score in table
    ]
    return text(rows).replace(" ", ",")


def kitti(table, scored=False):
    names = {"car": "Car", "person": "Pedestrian"}
    return text(
        [position, 0, names.get(name, name), 0, 0, -10, *box, *[-1] * 7, *[score] * scored]
        for position, name, box, score in table
    )


def cvat(table, meta=""):
    tracks = "".join(
        f'<track label="{name}">\n<box frame="{position}" outside="0" xtl="{x1}" ytl="{y1}" xbr="{x2}" '
        f'ybr="{y2}"/>\n<box frame="{position + 1}" outside="1" xtl="1" ytl="1" xbr="9" ybr="9"/></track>\n'
        for position, name, (x1, y1, x2, y2), _ in table
    )
    size = f"<original_size><width>{SIZE[0]}</width><height>{SIZE[1]}</height></original_size>"
    return f"<annotations>\n<meta><task>{meta}{size}</task></meta>\n{tracks}</annotations>"


def coco(tables, first=0):
    """Lists the frames that have rows. An image's id is 1000 times its video's, plus its position."""
    document = {"videos": [], "images": [], "annotations": []}
    for video, (clip, table) in enumerate(tables.items(), 1):
        document["videos"].append({"id": video, "file_name": f"{clip}.mp4"})
        for position in sorted({row[0] for row in table}):
            place = {"id": 1000 * video + position, "video_id": video, "frame_id": position + first}
            name = f"{position + first:06}.png"
            document["images"].append({**place, "file_name": name, "width": SIZE[0], "height": SIZE[1]})
        document["annotations"] += [
            {
                "image_id": 1000 * video + position,
                "category_id": CLASSES.index(name) + 1,
                "bbox": [x1, y1, x2 - x1, y2 - y1],
                "score": score,
            }
            for position, name, (x1, y1, x2, y2), score in table
        ]
    return document | {"categories": [{"id": at, "name": name} for at, name in enumerate(CLASSES, 1)]}


def per_frame(table, name_of, scored=False):
    """YOLO text, in the file `name_of(position)`."""
    for position in {row[0] for row in table}:
        rows = [
            [
                CLASSES.index(name),
                *(np.array([x1 + x2, y1 + y2, 2 * (x2 - x1), 2 * (y2 - y1)]) / 2 / (SIZE * 2)).tolist(),
                score,
            ]
            for at, name, (x1, y1, x2, y2), score in table
            if at == position
        ]
        write(name_of(position), text(row[: 5 + scored] for row in rows))
