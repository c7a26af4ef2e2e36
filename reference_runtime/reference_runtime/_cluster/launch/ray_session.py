"""Joining Ray, or starting one that stays on loopback."""

from __future__ import annotations

import importlib
import os
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from reference_runtime._base.errors import FailedPreconditionError, UnavailableError

# Otherwise Ray reports usage, and listens on the address by which it would reach a public one.
_PRIVATE = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_USAGE_STATS_ENABLED": "0"}

_lock = threading.Lock()  # guards the next two
_users = 0
_undo = ExitStack()


@contextmanager
def ray_session(address: str | None) -> Iterator[Any]:
    """The `ray` module, initialised. What the program did not do itself, the last user undoes."""
    global _users
    try:
        ray = importlib.import_module("ray")
    except ImportError as error:
        raise FailedPreconditionError(f"RayCluster needs the extra tensorproof[ray]: {error}") from None
    try:
        with _lock:
            _users += 1
            if not ray.is_initialized():
                _initialise(ray, address or os.environ.get("RAY_ADDRESS"))
        yield ray
    finally:
        with _lock:
            _users -= 1
            if not _users:
                _undo.close()


def _initialise(ray: Any, address: str | None) -> None:
    from unittest import mock  # here, since it imports asyncio

    try:
        if address is not None and address != "local":
            ray.init(address=address)
        else:
            for name, value in _PRIVATE.items():
                before = os.environ.get(name)
                if before is None:
                    _undo.callback(os.environ.pop, name, None)
                else:
                    _undo.callback(os.environ.__setitem__, name, before)
                os.environ[name] = value
            _undo.enter_context(mock.patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False))
            # Even with the dashboard and usage reports off, the dashboard's process starts, and asks the
            # clouds' metadata servers where it is. No option stops that.
            with mock.patch("ray._private.node.Node.start_api_server"):
                ray.init(address="local", include_dashboard=False)
    except AttributeError as error:
        raise FailedPreconditionError(
            f"cannot keep Ray {ray.__version__} on loopback; call ray.init first ({error})"
        ) from None
    except (OSError, ValueError, RuntimeError) as error:
        raise UnavailableError(f"cannot start or join Ray: {error}") from None
    _undo.callback(ray.shutdown)
