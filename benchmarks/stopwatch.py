"""Wall and CPU time of a block. CPU time far under threads x wall time betrays a busy machine."""

import time


class Stopwatch:
    def __enter__(self):
        self.wall, self.cpu = -time.perf_counter(), -time.process_time()
        return self

    def __exit__(self, *_):
        self.wall += time.perf_counter()
        self.cpu += time.process_time()


def print_speeds(rows, count, baseline):
    """`rows` is name -> (stopwatch, mAP). Ratios are to the best row whose name starts with `baseline`."""
    peers = [watch for name, (watch, _) in rows.items() if name.startswith(baseline)]
    wall, cpu = min(watch.wall for watch in peers), min(watch.cpu for watch in peers)
    print(f"{'':22}images/s   speed   CPU ms/image   CPU saving      mAP")
    for name, (watch, mean_ap) in rows.items():
        print(
            f"{name:22}{count / watch.wall:8.1f}{wall / watch.wall:7.2f}x"
            f"{1e3 * watch.cpu / count:15.1f}{cpu / watch.cpu:12.2f}x{mean_ap:9.4f}"
        )
