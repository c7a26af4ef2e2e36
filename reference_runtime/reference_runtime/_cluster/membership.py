"""Which workers a context has joined.

A change is all or nothing. Every new task is reached first, all at once; only then do the devices change, in
one step, and the sessions that were left behind end. So a failure leaves the context as it was.
"""

from __future__ import annotations

import math
import threading
import time
from collections.abc import Iterable
from concurrent.futures import Future
from contextlib import ExitStack
from typing import TYPE_CHECKING

from reference_runtime._base.errors import (
    DeadlineExceededError,
    Error,
    InvalidArgumentError,
    UnavailableError,
)
from reference_runtime._base.options import seconds
from reference_runtime._cluster.device import RemoteDevice
from reference_runtime._cluster.dialing import ask_status
from reference_runtime._cluster.meeting import RoutedRendezvous
from reference_runtime._cluster.messages import Peer
from reference_runtime._cluster.spec import ClusterSpec, Joinable
from reference_runtime._cluster.task import Host, Task
from reference_runtime._devices.names import LOCAL_TASK, DeviceName
from reference_runtime._execution.waiting import patience

if TYPE_CHECKING:
    from reference_runtime._dispatch.dispatcher import Dispatcher


class Membership:
    def __init__(self, dispatcher: Dispatcher, isolated: bool) -> None:
        self._dispatcher = dispatcher
        self._isolated = isolated
        self._host = Host(dispatcher.rendezvous, dispatcher.collectives, dispatcher.timeout)
        self._changing = threading.RLock()  # one change at a time
        self._spec: ClusterSpec | None = None
        self._launcher: Joinable | None = None  # one that is collected ends its workers
        self._tasks: dict[str, Task] = {}  # replaced, and never changed
        self._devices: dict[Task, list[RemoteDevice]] = {}
        self._unraised: Error | None = None  # of an op on a task that has left since
        dispatcher.rendezvous = self._rendezvous = RoutedRendezvous(dispatcher.rendezvous, self)
        dispatcher.pipelines.append(self)

    def set(self, cluster: Joinable, timeout: float | None) -> None:
        spec = _spec_of(cluster)
        self._change(spec, spec.client, timeout, keep=False)
        self._keep(cluster)

    def update(self, cluster: Joinable, timeout: float | None) -> None:
        spec, client = _spec_of(cluster), self._joined().client
        if spec.client != client:
            raise InvalidArgumentError(f"only set_cluster renames the client, from {client} to {spec.client}")
        self._change(spec, client, timeout, keep=True)
        self._keep(cluster)

    def leave(self) -> None:
        self._change(None, LOCAL_TASK, None, keep=False)
        self._launcher = None

    def check_alive(self, name: str, timeout: float | None) -> bool:
        spec, wanted = self._joined(), DeviceName.parse(name)
        task = str(DeviceName(wanted.job, wanted.replica or 0, wanted.task))
        if task == str(spec.client):
            return True
        addresses = {spec.task(number): address for number, address in spec.tasks.items()}
        if task not in addresses:
            raise InvalidArgumentError(
                f"{name!r} is no task of the cluster, which has {', '.join(addresses)}"
            )
        try:
            ask_status(task, addresses[task], spec.secret, self._seconds(timeout))
        except (UnavailableError, DeadlineExceededError):
            return False
        return True

    # What the dispatcher and the rendezvous call

    def task_named(self, name: str) -> Task | None:
        return self._tasks.get(name)

    def refuse_waits(self) -> None:
        for task in self._tasks.values():
            task.link.refuse_waits()

    def sync(self, began: float) -> Error | None:
        waits = [task.begin_sync(began) for task in self._tasks.values()]
        errors = [wait() for wait in waits]
        unraised, self._unraised = self._unraised, None
        return next(filter(None, [unraised, *errors]), None)

    def close(self) -> Error | None:
        self._end(self._tasks.values(), math.inf)
        self._launcher = None
        unraised, self._unraised = self._unraised, None
        return unraised

    def _keep(self, cluster: Joinable) -> None:
        if not isinstance(cluster, ClusterSpec):  # which may well name the launcher's workers
            self._launcher = cluster
        if self._dispatcher.closed:  # meanwhile, and perhaps before there were these sessions to end
            self._unraised = self.close()
            self._dispatcher.check_open()

    def _seconds(self, timeout: float | None) -> float:
        return self._dispatcher.timeout if timeout is None else seconds("timeout", timeout)

    def _joined(self) -> ClusterSpec:
        if self._spec is None:
            raise InvalidArgumentError("the context has no cluster; call set_cluster first")
        return self._spec

    def _change(
        self, spec: ClusterSpec | None, client: DeviceName, limit: float | None, *, keep: bool
    ) -> None:
        timeout = self._seconds(limit)
        deadline = time.monotonic() + timeout
        if not self._changing.acquire(timeout=timeout):
            raise DeadlineExceededError(
                f"another change of the cluster was still going on after {timeout:g} s"
            )
        with ExitStack() as afterwards:
            afterwards.callback(self._changing.release)
            old, reached = list(self._tasks.values()), list[Task]()
            afterwards.callback(lambda: self._end({*old, *reached} - {*self._tasks.values()}, deadline))
            if spec is not None:
                self._reach_all(spec, self._tasks if keep else {}, deadline, reached)
            queue = self._dispatcher.thread.executor._queue
            if queue is not None and any(task.link.lost is None and task not in reached for task in old):
                queue.drain(max(0.0, deadline - time.monotonic()))  # its ops may be for a task that leaves
            self._adopt(reached, client)
            self._spec = spec

    def _reach_all(self, spec: ClusterSpec, old: dict[str, Task], deadline: float, into: list[Task]) -> None:
        def reach(name: str, address: str, outcome: Future[Task]) -> None:
            try:
                outcome.set_result(self._reach(name, address, spec.secret, old.get(name), deadline))
            except BaseException as error:
                outcome.set_exception(error)

        jobs = [(spec.task(number), address, Future[Task]()) for number, address in spec.tasks.items()]
        threads = [threading.Thread(target=reach, args=job, name="rr-join", daemon=True) for job in jobs]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join(patience(max(0.0, deadline - time.monotonic())))
        errors: list[Error] = []
        for name, address, outcome in jobs:
            if not outcome.done():  # looking up a host's name has no timeout
                errors.append(DeadlineExceededError(f"{name} at {address} could not be found in time"))
            elif isinstance(error := outcome.exception(), Error):
                errors.append(error)
            else:
                into.append(outcome.result())
        if errors:
            raise type(errors[0])("; ".join(map(str, errors)))

    def _reach(self, name: str, address: str, secret: str, old: Task | None, deadline: float) -> Task:
        if old is not None and old.address == address and old.answers(deadline):
            return old
        new = Task(name, address, secret, self._isolated, self._host, max(0.001, deadline - time.monotonic()))
        same_process = old is not None and old.opened.incarnations == new.opened.incarnations
        if old is not None and same_process and not old.link.overdue() and old.answers(deadline):
            new.begin_close(deadline)()
            old.address = address
            return old
        return new

    def _adopt(self, tasks: list[Task], client: DeviceName) -> None:
        dispatcher = self._dispatcher
        devices = {
            task: self._devices.get(task)
            or [
                RemoteDevice(task, i, dispatcher, self._rendezvous)
                for i in range(len(task.opened.incarnations))
            ]
            for task in tasks
        }
        peers = {task.name: Peer(task.address, task.opened.session) for task in tasks}
        for task in tasks:  # before any op can be aimed at it
            task.follow(str(client), peers)
        leaving = [device for task, each in self._devices.items() if task not in devices for device in each]
        dispatcher.change_devices([device for each in devices.values() for device in each], leaving, client)
        lives = {task.opened.incarnations[0] for task in tasks}
        for old in self._devices:
            # Only the connection was lost. The worker's shared variables live on, perhaps without an update.
            if (
                old.link.lost
                and old.unconfirmed()
                and old not in devices
                and old.opened.incarnations[0] in lives
            ):
                self._unraised = self._unraised or old.link.reason()
        self._tasks, self._devices = {task.name: task for task in tasks}, devices
        own = (device for device in dispatcher.placer.devices if not isinstance(device, RemoteDevice))
        self._host.incarnations = {device.full_name: device.incarnation for device in own}

    def _end(self, tasks: Iterable[Task], deadline: float) -> None:
        tasks = list(tasks)
        with ExitStack() as closing:
            for task in tasks:
                closing.callback(task.begin_close(deadline))
        for task in tasks:
            error = task.take_error()
            self._unraised = self._unraised or error


def _spec_of(cluster: object) -> ClusterSpec:
    describe = getattr(cluster, "spec", None)
    spec = describe() if callable(describe) else None
    if not isinstance(spec, ClusterSpec):
        raise InvalidArgumentError(
            f"a cluster is a LocalCluster, a RayCluster or a ClusterSpec, not a {type(cluster).__name__}"
        )
    return spec
