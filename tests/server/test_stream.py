"""The client and the stream against real server processes."""

import itertools
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import numpy as np
import pytest

from oric_lightning.runtime.client import Client, ServerError
from oric_lightning.runtime.detections import Detections
from oric_lightning.runtime.errors import InputError
from oric_lightning.runtime.sources import Frame
from oric_lightning.runtime.stream import Job, Limits, stream
from oric_lightning.runtime.wire import Payload
from tests.server.fake import CLASSES, CRASHING_SHADE, encoded, picture, shade_of

LOCAL = Detections.empty()
PATIENT = Limits(deadline=30)
TOKEN = "a-token-for-these-tests"


def job(number, offload=True, local=LOCAL):
    return Job(Frame(str(number), picture(number % 250), encoded(number % 250)), local, offload)


def statuses(results, first=0):
    """Each frame's status, once every frame is known to have exactly one result, its own, in order."""
    for number, result in enumerate(results, first):
        assert result.job.frame.name == str(number)
        if result.status == "offloaded":
            assert shade_of(result.detections) == number % 250
        else:
            assert result.detections is LOCAL
    return [result.status for result in results]


def test_chosen_frames_are_offloaded_and_measured(healthy):
    finished = []
    jobs = [job(number, number % 2 == 0, lambda n=number: finished.append(n) or LOCAL) for number in range(8)]
    results = list(stream(jobs, Client(healthy.url, CLASSES), PATIENT))
    assert statuses(results) == ["offloaded", "local"] * 4
    assert finished == [1, 3, 5, 7]
    assert [result.sent_bytes for result in results] == [
        len(each.frame.encoded) * each.offload for each in jobs
    ]
    assert results[0].transmission_ms > 0 and results[0].strong_ms > 0 and results[1].strong_ms is None


def test_eight_devices_share_one_server(healthy):
    def device(first):
        jobs = map(job, range(first, first + 30))
        return statuses(list(stream(jobs, Client(healthy.url, CLASSES), PATIENT)), first)

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(device, range(0, 240, 30))) == [["offloaded"] * 30] * 8


def test_bad_frames_get_one_result_each_and_spare_the_rest(healthy):
    bad = [
        b"not an image",
        encoded(7)[:60],
        bytes(3_000_000),
        encoded(7, (1001, 1000)),
        encoded(CRASHING_SHADE),
    ]
    jobs = [job(number)._replace(payload=Payload(data)) for number, data in enumerate(bad)]
    jobs += [job(5), Job(Frame("6", None, error="6.jpg is corrupt"), offload=True)]
    *results, unreadable = stream(jobs, Client(healthy.url, CLASSES), PATIENT)
    assert statuses(results) == ["refused"] * 4 + ["failed", "offloaded"]
    assert "500,000 bytes" in results[2].detail and "1,000,000 pixels" in results[3].detail
    assert (unreadable.status, unreadable.detail) == ("unreadable", "6.jpg is corrupt")


def test_the_server_is_killed_restarted_stalled_and_resumed(server):
    server.start(delay=0.01)
    taken, results = [], []

    def camera():
        for number in itertools.count():
            taken.append(number)
            yield job(number)
            time.sleep(0.005)

    running = stream(camera(), Client(server.url, CLASSES), Limits(deadline=1))

    def until(status):
        for result in itertools.islice(running, 3000):
            results.append(result)
            if result.status == status:
                return
        pytest.fail(f"never {status}")

    until("offloaded")
    server.kill()
    until("unreachable")
    server.start(delay=0.01)
    until("offloaded")
    server.process.send_signal(signal.SIGSTOP)
    until("timeout")
    until("skipped")
    server.process.send_signal(signal.SIGCONT)
    until("offloaded")
    running.close()
    assert set(statuses(results)) == {"offloaded", "unreachable", "timeout", "skipped"}
    assert len(taken) - len(results) <= Limits().frames


@pytest.mark.parametrize("live", [False, True])
def test_a_stalled_server_costs_one_deadline_not_one_per_frame(server, live):
    server.start()

    def jobs():
        server.process.send_signal(signal.SIGSTOP)
        yield from map(job, range(500))

    results = list(stream(jobs(), Client(server.url, CLASSES), Limits(deadline=0.5, frames=8), live))
    assert len(statuses(results)) == 500
    assert sum(result.sent_bytes > 0 for result in results) < 30
    assert {result.status for result in results} <= {"timeout", "skipped"}


def test_a_host_that_is_slow_to_fail_is_waited_for_once():
    def fail_slowly(payload, timeout):
        time.sleep(0.3)
        raise ServerError("unreachable", "No route to host.", sent=False)

    results = list(stream(map(job, range(20)), mock.Mock(detect=fail_slowly), PATIENT))
    assert statuses(results)[0] == "unreachable" and statuses(results).count("skipped") > 15


def test_files_wait_for_a_slow_server_without_timing_each_other_out(server):
    server.start(delay=0.4)  # four at once would miss the deadline
    results = list(stream(map(job, range(7)), Client(server.url, CLASSES), Limits(deadline=1.5)))
    assert statuses(results) == ["offloaded"] * 7


def test_the_server_drops_frames_whose_client_gave_up(server):
    client = Client(server.start(delay=0.5).url, CLASSES)
    for _ in range(8):
        with pytest.raises(ServerError, match="No answer"):
            client.detect(Payload(encoded(7)), 0.03)
    assert client.detect(Payload(encoded(7)), 30).queue_ms < 2500  # all eight would take 4,000
    client.close()


def test_a_server_that_is_down_from_the_start_is_reported_once(server, caplog):
    results = list(stream(map(job, range(20)), Client(server.url, CLASSES), PATIENT))
    assert statuses(results) == ["unreachable"] * 20
    assert not any(result.sent_bytes for result in results)
    assert caplog.text.count("Using the local boxes") == 1


def test_a_wrong_class_list_is_an_error(healthy):
    with pytest.raises(InputError, match="class 1 is 'dog' there and 'bird' here"):
        next(stream([job(0, False)], Client(healthy.url, ("cat", "bird", "sofa")), PATIENT))


def test_a_new_token_after_a_restart_is_an_error_that_loses_no_frame(server):
    server.start(token=TOKEN)
    taken, results = [], []

    def jobs():
        for number in range(10_000):
            if number == 5:
                assert TOKEN not in server.kill()
                server.start(token=TOKEN + "-new")
            taken.append(number)
            yield job(number)

    with pytest.raises(InputError, match="refused the token"):
        results.extend(stream(jobs(), Client(server.url, CLASSES, TOKEN), PATIENT))
    assert len(statuses(results)) == len(taken) < 100
    assert TOKEN not in server.kill()


def test_a_result_does_not_wait_for_the_next_frame(healthy):
    seen = threading.Event()

    def slow_camera():
        yield job(0)
        assert seen.wait(30)
        raise InputError("the camera stopped")

    running = stream(slow_camera(), Client(healthy.url, CLASSES), PATIENT)
    assert next(running).status == "offloaded"
    seen.set()
    with pytest.raises(InputError, match="the camera stopped"):
        next(running)


@pytest.mark.parametrize(("limits", "ahead"), [(Limits(frames=5), 5), (Limits(nbytes=2500), 3)])
def test_memory_is_bounded_behind_a_slow_reader(limits, ahead):
    numbers = itertools.count()
    running = stream((Job(Frame(str(n), np.zeros(1000, np.uint8)), LOCAL) for n in numbers), None, limits)
    next(running)
    time.sleep(0.2)
    running.close()
    assert next(numbers) <= 1 + ahead
