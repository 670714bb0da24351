"""The age of each result over a minute, on a device three times too slow for an MJPEG or an RTSP camera.

The edge server stalls from 15 s to 21 s. The camera's server is killed at 30 s, and is back 5 s later.
"""

import argparse
import signal
import tempfile
import threading
import time
from collections import Counter
from contextlib import closing
from pathlib import Path

import numpy as np

from oric_lightning.runtime.detections import Detections
from oric_lightning.runtime.device import Device
from oric_lightning.runtime.stream import Limits
from tests.cameras import FPS, HAS_RTSP, Mjpeg, Rtsp, age
from tests.server.conftest import ServerProcess

SECONDS, WORK = 60, 3 / FPS


def detector(image):
    time.sleep(WORK)
    return Detections.empty()


def measure(name, camera, bundle, server):
    events = {
        15: lambda: server.process.send_signal(signal.SIGSTOP),
        21: lambda: server.process.send_signal(signal.SIGCONT),
        30: camera.kill,
        35: camera.start,
    }
    ages, statuses, dropped = [], Counter(), 0
    with closing(Device(bundle, server.url, detector=detector).run(camera.url)) as results:
        for result in results:
            if not ages:
                started = time.monotonic()
                for at, event in events.items():
                    threading.Timer(at, event).start()
            ages.append(age(result.frame.image))
            statuses[result.status] += 1
            dropped += result.frame.dropped
            if time.monotonic() > started + SECONDS:
                break
    print(
        f"{name}: {len(ages)} results and {dropped} dropped, of {FPS * SECONDS} frames; {dict(statuses)}\n"
        f"  age: median {np.median(ages):.3f} s, most {max(ages):.3f} s; "
        f"the limit is {2 * WORK + Limits.deadline:.3f} s"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bundle", metavar="BUNDLE", help="any whose estimator reads boxes alone")
    parser.add_argument("settings", nargs="*", help="for `oric serve`")
    options = parser.parse_args()
    with closing(ServerProcess()) as server, tempfile.TemporaryDirectory() as folder:
        serve = ["serve", f"port={server.port}", f"bundle='{options.bundle}'", *options.settings]
        server.run(["-m", "oric_lightning", *serve])
        with Mjpeg() as camera:
            measure("MJPEG", camera, options.bundle, server)
        if not HAS_RTSP:
            return print("RTSP: skipped, since mediamtx or ffmpeg is not on the PATH")
        with Rtsp(Path(folder)) as camera:
            measure("RTSP", camera, options.bundle, server)
    return None


if __name__ == "__main__":
    main()
