"""`oric serve` against the same detector called in-process, on the same photos, with the same threads."""

import itertools
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from benchmarks import real_data
from benchmarks.serving import serving
from oric_lightning.detectors.yolo import YoloDetector
from oric_lightning.runtime.client import Client
from oric_lightning.runtime.detections import Detections
from oric_lightning.runtime.images import decode_image
from oric_lightning.runtime.sources import open_source
from oric_lightning.runtime.stream import Job, Limits, stream
from oric_lightning.runtime.wire import read_token

FRAMES, REPEATS = 32, 2


def best_ms(function):
    """Per frame, with the last run's value."""
    times = []
    for _ in range(REPEATS):
        started = time.perf_counter()
        value = function()
        times.append(time.perf_counter() - started)
    return 1e3 * min(times) / FRAMES, value


def main():
    data = real_data.root()
    weights = data / "weights" / "yolo26n.pt"
    frames = list(itertools.islice(open_source(data / "photos" / "images").frames, FRAMES))
    jobs = [Job(frame, Detections.empty(), offload=True) for frame in frames]
    detector = YoloDetector(weights)
    direct, expected = best_ms(
        lambda: [detector.detect([decode_image(frame.encoded)]).detections[0] for frame in frames]
    )
    print(f"in-process, one by one   {direct:6.1f} ms a frame")

    with serving("serve", "port=0", "strong=yolo", f"strong.weights='{weights}'") as url:

        def devices(count, connections):
            def device(share):
                client = Client(url, detector.classes, read_token())
                return list(stream(share, client, Limits(60, connections)))

            with ThreadPoolExecutor(count) as pool:
                shares = pool.map(device, (jobs[at::count] for at in range(count)))
                return [result for turn in zip(*shares, strict=True) for result in turn]

        for name, *load in (("one by one", 1, 1), ("one device", 1, 4), ("eight devices", 8, 4)):
            served, results = best_ms(lambda load=load: devices(*load))
            pairs = zip(results, expected, strict=True)
            same = sum(np.array_equal(got.detections.class_id, want.class_id) for got, want in pairs)
            transmission = np.median([result.transmission_ms for result in results])
            print(
                f"served, {name:16} {served:6.1f} ms a frame, {served / direct:.2f} x; "
                f"median transmission {transmission:.1f} ms; same classes on {same} of {FRAMES} frames"
            )
    local, _ = best_ms(lambda: list(stream((job._replace(offload=False) for job in jobs), None)))
    print(f"the stream itself        {1e3 * local:6.1f} us a frame")


if __name__ == "__main__":
    main()
