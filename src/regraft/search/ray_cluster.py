"""Starting a Ray that stays on this machine, or joining one."""

import importlib.util
import logging
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from unittest.mock import patch

from regraft.errors import InputError, missing_extra
from regraft.parallel import cores

_SETTINGS = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",  # or the working folder is uploaded under `uv run`
    "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0",
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
}
# Without it Ray listens on the LAN, whatever address it is given. It is read at the import.
_LOOPBACK_ONLY = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}


@dataclass(frozen=True)
class Cluster:
    """Where trials run, and what each gets. None leaves the choice to Regraft."""

    address: str | None
    cpus: float | None
    gpus: float | None


def check_installed() -> None:
    if not all(map(importlib.util.find_spec, ("ray", "hyperopt"))):
        raise missing_extra("search", "A search")


@contextmanager
def ray_at(address: str | None) -> Iterator[list[dict[str, float]]]:
    """Gives each machine's resources. A Ray that the user has started is used as it is."""
    is_local = address is None or address.startswith(("127.", "localhost:"))
    with ExitStack() as stack:
        stack.enter_context(
            patch.dict(os.environ, _SETTINGS | (_LOOPBACK_ONLY if is_local else {}))
        )
        import ray

        if not ray.is_initialized():
            stack.callback(ray.shutdown)
            _join(address) if address else _start()
        yield [node["Resources"] for node in ray.nodes() if node["Alive"]]


def _start() -> None:
    import ray

    # Even with no dashboard and no usage statistics, Ray starts the dashboard's process, which
    # asks the clouds' metadata addresses where it is. No setting stops that, and Tune needs none
    # of it. The constant is for a Ray that was imported before its variable was set.
    with (
        patch("ray._private.services.start_api_server", return_value=(None, None)),
        patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False),
    ):
        ray.init(
            "local",
            num_cpus=cores(),
            include_dashboard=False,
            logging_level=logging.CRITICAL,
            log_to_driver=False,
        )


def _join(address: str) -> None:
    import ray

    try:
        ray.init(address, logging_level=logging.CRITICAL, log_to_driver=False)
    except (ConnectionError, ValueError) as error:
        raise InputError(f"There is no Ray cluster at {address}: {error}") from None
