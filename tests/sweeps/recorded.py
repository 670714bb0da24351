"""Reads back what the W&B client wrote offline: protobuf records in LevelDB's log format."""

import json
import struct
from dataclasses import dataclass

from wandb.proto.wandb_internal_pb2 import Record

BLOCK, HEADER = 32768, 7
WHOLE, LAST = 1, 4


def _records(content):
    position, pending = HEADER, b""
    while position + HEADER <= len(content):
        if (left := BLOCK - position % BLOCK) < HEADER:
            position += left
            continue
        _, size, kind = struct.unpack_from("<IHB", content, position)
        pending += content[position + HEADER : position + HEADER + size]
        position += HEADER + size
        if kind in (WHOLE, LAST):
            yield Record.FromString(pending)
            pending = b""


def _values(items):
    return {item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in items}


@dataclass
class Recorded:
    run: object
    config: dict
    history: list
    artifacts: dict  # type -> file names
    exit_code: int
    files: object
    saved: set  # the files to upload

    def table(self, name):
        return json.loads((self.files / self.history[-1][f"{name}.path"]).read_text())


def recorded_runs(folder):
    runs = []
    for path in sorted(folder.glob("**/offline-run-*/*.wandb")):
        records = list(_records(path.read_bytes()))

        def of(kind, records=records):
            return [getattr(record, kind) for record in records if record.HasField(kind)]

        run = of("run")[0]
        history = [_values(row.item) for row in of("history")]
        artifacts = {one.type: [entry.path for entry in one.manifest.contents] for one in of("artifact")}
        (end,) = of("exit")
        runs.append(
            Recorded(
                run,
                _values(run.config.update),
                history,
                artifacts,
                end.exit_code,
                path.parent / "files",
                {file.path for one in of("files") for file in one.files},
            )
        )
    return runs
