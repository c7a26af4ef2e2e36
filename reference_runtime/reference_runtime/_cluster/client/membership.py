"""Which workers a context has joined.

A change is all or nothing. Every new task is reached first, all at once; only then do the devices change, in
one step, and the sessions that were left behind end. So a failure leaves the context as it was. The one
error that comes after the change is for updates that those sessions may have lost.
"""

from __future__ import annotations

import threading
import time
from concurrent.futures import Future
from contextlib import ExitStack

from reference_runtime._cluster.client.collectives import ClientCollectives
from reference_runtime._cluster.client.device import RemoteDevice
from reference_runtime._cluster.client.rendezvous import RoutedRendezvous
from reference_runtime._cluster.client.task import Client, Task
from reference_runtime._cluster.spec import ClusterSpec, Joinable
from reference_runtime._cluster.wire.connect import ask_status
from reference_runtime._cluster.wire.messages import Peer
from reference_runtime._core.errors import (
    DeadlineExceededError,
    Error,
    InvalidArgumentError,
    UnavailableError,
    detached,
)
from reference_runtime._core.names import LOCAL_TASK, DeviceName
from reference_runtime._core.options import seconds
from reference_runtime._core.waiting import stall_timeout
from reference_runtime._dispatch.dispatcher import REMEDY, Dispatcher
from reference_runtime._execution.deferred import combined
from reference_runtime._execution.outstanding import finish_before_workers_end
from reference_runtime._execution.plan import Plan


class Membership:
    def __init__(self, dispatcher: Dispatcher, isolated: bool) -> None:
        self._dispatcher, self._state = dispatcher, dispatcher.state
        self._outstanding = self._state.outstanding
        self._state.collectives = collectives = ClientCollectives(self._state.collectives)
        self._client = Client(self._state.rendezvous, collectives, isolated, self._state.timeout)
        self._changing = threading.RLock()  # one change at a time
        self._spec: ClusterSpec | None = None
        self._launcher: Joinable | None = None  # one that is collected ends its workers
        self._tasks: dict[str, Task] = {}  # replaced, and never changed
        self._devices: dict[Task, list[RemoteDevice]] = {}
        # Through this, a tensor that outlives its context keeps the launcher, and so its workers.
        self._rendezvous = RoutedRendezvous(self._state.rendezvous, lambda: self._tasks)
        self._state.rendezvous = self._rendezvous

    def set(self, cluster: Joinable, timeout: float | None) -> None:
        spec = _spec_of(cluster)
        self._change(cluster, spec, timeout, keep=False)

    def update(self, cluster: Joinable, timeout: float | None) -> None:
        spec, client = _spec_of(cluster), self._joined().client
        if spec.client != client:
            raise InvalidArgumentError(f"only set_cluster renames the client, from {client} to {spec.client}")
        self._change(cluster, spec, timeout, keep=True)

    def leave(self) -> None:
        self._change(None, None, None, keep=False)

    def release_launcher(self) -> None:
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

    def _seconds(self, timeout: float | None) -> float:
        return self._state.timeout if timeout is None else seconds("timeout", timeout)

    def _joined(self) -> ClusterSpec:
        if self._spec is None:
            raise InvalidArgumentError("the context has no cluster; call set_cluster first")
        return self._spec

    def _change(
        self, cluster: Joinable | None, spec: ClusterSpec | None, limit: float | None, *, keep: bool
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
            try:
                if spec is not None:
                    self._reach_all(spec, self._tasks if keep else {}, deadline, reached)
                for task in reached:  # from here on, closing the context ends it
                    self._outstanding.pipelines.add(task.pipeline)
                self._drain([task for task in old if task not in reached], deadline)
                self._use_tasks(reached, LOCAL_TASK if spec is None else spec.client)
                self._spec = spec
            finally:
                left = [task for task in (*old, *reached) if task not in self._devices]
                losses = self._outstanding.end_pipelines([task.pipeline for task in left], deadline)
                for task in left:
                    task.connection.remedy = REMEDY
            if not isinstance(cluster, ClusterSpec):  # which may well name the launcher's workers
                self._launcher = cluster
            if any(task not in old for task in reached):
                finish_before_workers_end()
        if self._state.closed:  # meanwhile
            self.release_launcher()
        if loss := combined(losses):
            raise detached(loss, ". The change of the cluster has been made")
        self._state.check_open()

    def _drain(self, leaving: list[Task], deadline: float) -> None:
        """Let the executors hand over what they have for these tasks, unless those are gone."""
        devices = {each for task in leaving if task.connection.lost is None for each in self._devices[task]}
        own = self._state.thread.executor._queue

        def concerns_them(plan: Plan) -> bool:
            op, used = plan.node.op, [plan.device, *(spec.device for spec in plan.inputs)]
            return not devices.isdisjoint(used) or (op.body is not None and op.has_effects)

        for queue in self._outstanding.queues if devices else ():
            matters = (lambda plan: True) if queue is own else concerns_them
            queue.drain(max(0.0, deadline - time.monotonic()), matters)

    def _reach_all(self, spec: ClusterSpec, old: dict[str, Task], deadline: float, into: list[Task]) -> None:
        outcomes = {number: Future[Task]() for number in spec.tasks}

        def reach(number: int) -> None:
            try:
                outcomes[number].set_result(self._reach(spec, number, old.get(spec.task(number)), deadline))
            except BaseException as error:
                outcomes[number].set_exception(error)

        threads = [threading.Thread(target=reach, args=[n], name="rr-join", daemon=True) for n in outcomes]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join(max(0.0, stall_timeout(deadline - time.monotonic())))
        errors: list[Error] = []
        for number, outcome in outcomes.items():
            if not outcome.done():  # looking up a host's name has no timeout
                worker = f"{spec.task(number)} at {spec.tasks[number]}"
                errors.append(DeadlineExceededError(f"{worker} could not be found in time"))
            elif isinstance(error := outcome.exception(), Error):
                errors.append(error)
            else:
                into.append(outcome.result())
        if errors:
            raise type(errors[0])("; ".join(map(str, errors)))

    def _reach(self, spec: ClusterSpec, number: int, old: Task | None, deadline: float) -> Task:
        moved = old is None or old.address != spec.tasks[number]
        silent = old is not None and old.connection.deadlines.overdue()
        if old and not moved and not silent and old.is_alive(deadline):
            return old
        # A host that vanishes closes nothing, so only a new connection tells whether it has been replaced.
        new = Task(spec, number, self._client, self._outstanding, max(0.001, deadline - time.monotonic()))
        if old is None:
            return new
        if old.opened.devices != new.opened.devices:
            if not moved:
                old.connection.end(UnavailableError(f"{old.connection.peer} is gone: it was replaced"))
            return new
        with ExitStack() as unless_needed:
            unless_needed.callback(new.pipeline.close)
            if not (moved and silent) and old.is_alive(deadline):
                old.address = new.address
                return old
            unless_needed.pop_all()
        return new

    def _new_devices(self, task: Task) -> list[RemoteDevice]:
        indices = range(len(task.opened.devices))
        return [RemoteDevice(task, index, self._dispatcher, self._rendezvous) for index in indices]

    def _use_tasks(self, tasks: list[Task], client: DeviceName) -> None:
        devices = {task: self._devices.get(task) or self._new_devices(task) for task in tasks}
        peers = {task.name: Peer(task.address, task.opened.session) for task in tasks}
        for task in tasks:  # before any op can be aimed at it
            task.announcer.set_peers(str(client), peers)
        self._client.collectives.connections = {task.name: task.connection for task in tasks}
        leaving = [device for task, each in self._devices.items() if task not in devices for device in each]
        self._state.change_devices([device for each in devices.values() for device in each], leaving, client)
        self._tasks, self._devices = {task.name: task for task in tasks}, devices
        own = (device for device in self._state.placer.devices if not isinstance(device, RemoteDevice))
        self._client.incarnations = {device.full_name: device.incarnation for device in own}


def _spec_of(cluster: object) -> ClusterSpec:
    describe = getattr(cluster, "spec", None)
    spec = describe() if callable(describe) else None
    if not isinstance(spec, ClusterSpec):
        raise InvalidArgumentError(
            f"a cluster is a LocalCluster, a RayCluster or a ClusterSpec, not a {type(cluster).__name__}"
        )
    return spec
