"""Fail or kill a job at each of its writes in turn."""

import errno
import itertools
import os
import sys
from pathlib import Path

_EVENTS = {"os.rename", "os.mkdir", "os.remove", "os.rmdir", "os.truncate", "os.link"}
_FINISHED, _FAILED, _SURVIVED = 0, 70, 71


def at_each_write(job, folder, kill):
    """Run `job` in a forked process again and again, stopped one write under `folder` later each time.

    Yields after each attempt that met its failure: a full disk, or with `kill`, sudden death.
    """
    for step in itertools.count():
        if (child := os.fork()) == 0:
            os._exit(_attempt(job, str(folder), step, kill))
        code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        if code == _FINISHED:
            assert step, "the job wrote nothing"
            return
        assert code in (_FAILED, _SURVIVED), f"the job failed by itself at step {step}"
        yield step


def _attempt(job, folder, step, kill):
    writes = itertools.count()
    met = []

    def hook(event, arguments):
        writing = event in _EVENTS or (event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR))
        if writing and str(arguments[0]).startswith(folder) and next(writes) == step:
            if kill:
                os._exit(_FAILED)
            met.append(event)
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(arguments[0]))

    sys.addaudithook(hook)
    try:
        job()
    except BaseException:
        if not met:
            sys.excepthook(*sys.exc_info())
        return _FAILED if met else 1
    return _SURVIVED if met else _FINISHED


def contents(folder):
    """The visible files under a folder, with their bytes."""
    paths = {path.relative_to(folder): path for path in Path(folder).rglob("*") if path.is_file()}
    return {str(name): path.read_bytes() for name, path in paths.items() if not name.parts[0].startswith(".")}
