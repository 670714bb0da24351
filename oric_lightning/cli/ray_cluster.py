"""The Ray cluster of `hydra/launcher=ray`: the one at an address, or else a private one on this machine."""

from __future__ import annotations

import os
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

from omegaconf import DictConfig, OmegaConf

from oric_lightning.runtime.errors import InputError

OBJECT_STORE_BYTES = 100 * 2**20  # trials exchange nothing but their settings


@contextmanager
def ray_cluster(init: DictConfig) -> Iterator[None]:
    """`init` holds arguments of `ray.init`. Hydra's launcher uses the connection that it finds open."""
    options: Any = OmegaConf.to_container(init, resolve=True)
    private = (options["address"] or os.environ.get("RAY_ADDRESS", "local")) == "local"
    if private:
        # Ray reads these on import. Otherwise it listens on every interface, and finds its own address
        # by way of a public DNS server.
        os.environ.update(RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0", RAY_USAGE_STATS_ENABLED="0")
    os.environ.setdefault("RAY_get_check_signal_interval_milliseconds", "100")  # for a prompt Ctrl-C
    import ray

    on_sigterm = signal.getsignal(signal.SIGTERM)
    if not private:
        ray.init(**options)
    elif ray._private.ray_constants.ENABLE_RAY_CLUSTER:
        raise InputError("Ray was imported too early to keep it on loopback. Run the sweep in a new process.")
    else:
        local = {"address": "local", "include_dashboard": False}
        # With no dashboard and no usage statistics, Ray's API server would only query the clouds' metadata
        # services. It has no switch, but Ray runs on without it.
        with patch("ray._private.services.start_api_server", return_value=(None, None)):
            ray.init(**({"object_store_memory": OBJECT_STORE_BYTES} | options | local))
    signal.signal(signal.SIGTERM, on_sigterm)  # Ray has put its own there, which prints a stack and exits
    try:
        yield
    finally:
        ray.shutdown()
