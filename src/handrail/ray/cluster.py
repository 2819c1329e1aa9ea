"""Joining or starting Ray, and what an engine reserves there."""

import importlib
import logging
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any
from unittest import mock

from handrail.backends.config import LoadConfig
from handrail.backends.resources import usable_threads
from handrail.errors import InputError, first_line, needs_extra

#: An engine's cores on a cluster, unless `threads` is given.
DEFAULT_THREADS = 2


@contextmanager
def connect(address: str = "local", *, cpus: int | None = None) -> Iterator[None]:
    """Ray, for as long as the block runs. "local" starts one on the loopback address, with so many CPUs."""
    if address.startswith("ray://"):
        raise InputError("Ray Data cannot use a ray:// address. Run on a node, with auto or HOST:PORT.")
    # Ray's core would print an error about its own Ray Data's actors, though nothing is wrong.
    log_level = os.environ.get("RAY_BACKEND_LOG_LEVEL", "fatal")
    settings = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_BACKEND_LOG_LEVEL": log_level}
    if address == "local":
        settings["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"  # Loopback only, on Linux too.
    with mock.patch.dict(os.environ, settings):
        with needs_extra("ray", "Ray"):
            import ray

            for needed in ("pandas", "pyarrow"):  # Ray Data needs them, and a plain Ray lacks them.
                importlib.import_module(needed)

        if ray.is_initialized():
            raise InputError("This process is connected to Ray already.")
        try:
            _init(address, cpus or usable_threads())
            yield
        finally:
            ray.shutdown()


def _init(address: str, cpus: int) -> None:
    import ray
    from ray._private import node, ray_constants

    quiet = {"logging_level": logging.ERROR, "log_to_driver": False}
    try:
        if address != "local":
            ray.init(address, **quiet)
            return
        # With the dashboard and usage statistics both off, Ray still starts the dashboard's process, only
        # to ask the clouds' metadata addresses where it runs. No setting stops that.
        with (
            mock.patch.object(node.Node, "start_api_server"),
            mock.patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False),  # If Ray was imported earlier.
        ):
            ray.init("local", num_cpus=cpus, include_dashboard=False, **quiet)
    except (OSError, ValueError, RuntimeError) as error:
        raise InputError(f"Cannot use Ray at {address}: {first_line(error)}") from None


def reservation(load_options: Mapping[str, Any]) -> dict[str, int]:
    """Ray's options for an actor that holds one engine."""
    device = LoadConfig.of(load_options).placement()
    gpus = len(device.split) if device.split else int(device.wants_gpu and device.kind != "mps")
    return {"num_cpus": load_options.get("threads") or DEFAULT_THREADS, "num_gpus": gpus}
