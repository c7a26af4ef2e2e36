"""Joining Ray, or starting one that stays on loopback. Only this module uses Ray's private names.

No public option does what they are used for:

- Even with the dashboard and usage reports off, Ray starts the dashboard's process, and that asks the clouds'
  metadata servers where it is.
- Ray takes the address by which it would reach a public one, even if it is given 127.0.0.1. A variable of the
  environment stops that, but is read when Ray is imported, which the program may have done already.
"""

from __future__ import annotations

import importlib
import os
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from reference_runtime._core.errors import FailedPreconditionError, UnavailableError

_SUPPORTED = "2.61."  # as in the `ray` extra
_ENVIRONMENT = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_USAGE_STATS_ENABLED": "0"}  # for its processes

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
    try:
        if address is not None and address != "local":
            ray.init(address=address)
        else:
            _start_on_loopback(ray)
    except (OSError, ValueError, RuntimeError) as error:
        raise UnavailableError(f"cannot start or join Ray: {error}") from None
    _undo.callback(ray.shutdown)


def _start_on_loopback(ray: Any) -> None:
    """Ray's modules and the environment are as they were once this returns."""
    if not ray.__version__.startswith(_SUPPORTED):
        raise FailedPreconditionError(
            f"RayCluster can start Ray {_SUPPORTED}x on loopback, but not Ray {ray.__version__}; "
            "install the extra tensorproof[ray], or call ray.init first"
        )
    with ExitStack() as restore:
        for owner, name, value in [
            (ray._private.node.Node, "start_api_server", lambda node, **options: None),
            (ray._private.ray_constants, "ENABLE_RAY_CLUSTER", False),
        ]:
            restore.callback(setattr, owner, name, getattr(owner, name))
            setattr(owner, name, value)
        for name in _ENVIRONMENT:
            if name in os.environ:
                restore.callback(os.environ.update, {name: os.environ[name]})
            restore.callback(os.environ.pop, name, None)
        os.environ.update(_ENVIRONMENT)
        ray.init(address="local", include_dashboard=False)
