"""What a run says on stderr: how far it is, and at the end where its time went."""

from __future__ import annotations

import sys
import time
from collections import Counter

from .device import FrameResult

STEPS = ("weak", "decision", "rescore", "transmission", "queue", "strong", "merge", "waiting")
CLEAR_LINE = "\x1b[K"
TERMINAL_SECONDS, LOG_SECONDS = 0.5, 600.0  # between two reports of progress


class Breakdown:
    """The paper's Table III: each step's time, and its share of a kept and of an offloaded frame's."""

    def __init__(self) -> None:
        self._started = time.perf_counter()
        self._statuses: Counter[str] = Counter()
        self._moments = {step: [0.0, 0.0, 0.0] for step in STEPS}  # count, sum, sum of squares
        self._sums = {status: dict.fromkeys(STEPS, 0.0) for status in ("local", "offloaded")}
        self.frames = self._chosen = self._sent_bytes = self._dropped = 0

    def add(self, result: FrameResult) -> None:
        self._statuses[result.status] += 1
        self.frames += 1
        self._sent_bytes += result.sent_bytes
        self._dropped += result.frame.dropped
        if result.decision is None:
            return
        self._chosen += result.decision.offload
        sums = self._sums["offloaded" if result.status == "offloaded" else "local"]
        for step, ms in result.decision.ms.items():
            sums[step] += ms
            self._moments[step] = [total + ms**power for power, total in enumerate(self._moments[step])]

    def headline(self, total: int | None = None) -> str:
        frames, seconds = self.frames, time.perf_counter() - self._started
        return (
            (f"{frames} of {total}" if total else str(frames))
            + f" frames in {seconds:.2f} s ({frames / seconds:.1f} a second)"
            + (f", {self._dropped} dropped" if self._dropped else "")
            + f"; {self._chosen / max(frames, 1):.1%} chosen, {self._sent_bytes:,} bytes sent"
        )

    def __str__(self) -> str:
        lines = [
            self.headline(),
            ", ".join(f"{count} {status}" for status, count in self._statuses.most_common()),
            f"{'step':14}{'mean ms':>9}{'std':>8}{'kept':>9}{'offloaded':>11}",
        ]
        for step, (count, total, squares) in self._moments.items():
            if count:
                spread = max(squares / count - (total / count) ** 2, 0) ** 0.5
                kept, sent = (
                    f"{sums[step] / sum(sums.values()):.1%}" if sums[step] else "-"
                    for sums in self._sums.values()
                )
                lines.append(f"{step:14}{total / count:9.2f}{spread:8.2f}{kept:>9}{sent:>11}")
        return "\n".join(lines)


class Progress:
    """One line that rewrites itself on a terminal. In a log, a line now and then."""

    def __init__(self, breakdown: Breakdown, total: int | None, in_place: bool) -> None:
        self._breakdown, self._total, self._in_place = breakdown, total, in_place
        self._shown = time.monotonic()

    def update(self) -> None:
        if time.monotonic() - self._shown >= (TERMINAL_SECONDS if self._in_place else LOG_SECONDS):
            self._shown, line = time.monotonic(), self._breakdown.headline(self._total)
            sys.stderr.write(f"{CLEAR_LINE}{line}\r" if self._in_place else f"{line}\n")
            sys.stderr.flush()
