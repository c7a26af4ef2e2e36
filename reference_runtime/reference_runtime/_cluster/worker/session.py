"""What a worker keeps for one client: tensors, defined ops, sent values and, if isolated, variables.

The thread that reads the connection runs the client's ops, in order. One that may wait for another gets a
thread of its own; its caller waits for it, so nothing can refer to its outputs before they exist. An op that
fails leaves its failure in place of each output, and so fails whatever depends on it, and nothing else.
"""

from __future__ import annotations

import itertools
import secrets
import threading
from collections.abc import Iterator
from functools import partial
from typing import Any

from reference_runtime._cluster.wire import messages
from reference_runtime._cluster.wire.channel import Channel
from reference_runtime._cluster.wire.connection import Connection, unexpected
from reference_runtime._cluster.wire.messages import Answer, Array, Done, Failure, Notice, Question, Run
from reference_runtime._cluster.wire.ops import signature_of
from reference_runtime._cluster.wire.peeking import answer_peek, peek
from reference_runtime._cluster.wire.responder import Outcome
from reference_runtime._cluster.worker.collectives import WorkerCollectives
from reference_runtime._cluster.worker.defined_op import DefinedOp
from reference_runtime._cluster.worker.peers import Peers
from reference_runtime._cluster.worker.resources import Resources
from reference_runtime._core import dtypes
from reference_runtime._core.errors import Error, InvalidArgumentError, UnavailableError, attributed
from reference_runtime._core.names import full_name
from reference_runtime._core.tensor import Tensor
from reference_runtime._dispatch.dispatcher import Dispatcher
from reference_runtime._dispatch.placement import Placement, Placer
from reference_runtime._dispatch.state import ContextState
from reference_runtime._execution.executors import Executors
from reference_runtime._resources.rendezvous import Key

_READ_AT_ONCE = 1 << 15  # elements: so few are sent in less time than a thread takes to start


class Session:
    def __init__(self, channel: Channel, opening: messages.Open, secret: str, resources: Resources) -> None:
        task = full_name(f"{opening.task}/device:CPU:0").address_space
        self.id = secrets.token_hex(16)
        self.task = str(task)
        self.timeout = timeout = opening.timeout
        self._dispatcher = Dispatcher(
            ContextState(Placer(Placement.SILENT, False), Executors(timeout, False, 0), timeout)
        )
        self._resources = resources
        self._dispatcher.state.checkpoint_places = resources.checkpoint_places
        self.devices = resources.devices(self._dispatcher, task, opening.isolated)
        self._dispatcher.state.change_devices(self.devices)
        self._lock = threading.Lock()  # a release and a late output do not cross
        self._objects: dict[int, Any] = {}
        self._serials = itertools.count(1)
        self._unfinished = Failure.of(InvalidArgumentError(f"the tensor on {self.task} is not finished"))
        self.connection = Connection(channel, "the client", timeout, self.answer, self.notice)
        self._peers = Peers(self.task, self.connection, secret)
        self._attached: set[Connection] = set()  # those that other workers have made
        self._sent = self._dispatcher.state.rendezvous
        self._collectives = self._dispatcher.state.collectives = WorkerCollectives(
            self.connection, self._peers
        )

    def opened(self) -> messages.Opened:
        devices = [
            messages.DeviceInfo(each.name.type or "", each.name.index or 0, each.incarnation, each.memory)
            for each in self.devices
        ]
        signatures = {name: signature_of(op) for name, op in self._resources.ops.items()}
        return messages.Opened(self.id, devices, signatures)

    def serve_peer(self, channel: Channel) -> None:
        """Until either side, or this session, ends."""
        connection = Connection(channel, "another worker", self.timeout, self.answer_peer)
        self._attached.add(connection)
        try:
            if self.connection.lost is not None:  # `close` may have missed it
                connection.end(self.connection.lost)
            connection.serve()
        finally:
            self._attached.discard(connection)

    def notice(self, notice: Notice) -> Failure | None:
        outcome = None
        match notice:
            case int():
                with self._lock:
                    self._objects.pop(notice, None)
            case Run():
                outcome = self._run(notice, self._find(notice.op), [*map(self._find, notice.inputs)])
                self._keep(notice.outputs, outcome)
            case messages.Put(id, device, array):
                self._keep([id], outcome := self._place(device, array))
            case messages.Copy(id, device, source_id):
                found = self._on_host(source_id)
                outcome = found if isinstance(found, Failure) else self._place(device, found)
                self._keep([id], outcome)
            case messages.Define(id, device):
                try:
                    self._objects[id] = DefinedOp(notice, self.devices[device], self._resources.ops)
                except Error as error:
                    self._objects[id] = self._failure(attributed(error, self.task))
            case messages.PeerUpdate():
                self._peers.update(notice)
        return outcome if isinstance(outcome, Failure) else None

    def answer(self, question: Question) -> Outcome:
        match question:
            case messages.Ping():
                return Done()
            case messages.Describe(id):
                found = self._find(id)
                return found if isinstance(found, Failure) else Done([found.shape])
            case Run():
                op, inputs = self._find(question.op), [*map(self._find, question.inputs)]
                self._keep(question.outputs, self._unfinished)

                def work() -> Answer:
                    return self._finish(question.outputs, self._run(question, op, inputs))

                return work if question.cancellable or (isinstance(op, DefinedOp) and op.waits) else work()
            case messages.Pull(id):
                self._keep([id], self._unfinished)
                return partial(self._pull, question)
            case messages.CopySent(id):
                self._keep([id], self._unfinished)
                return partial(self._copy_sent, question)
            case messages.Drop(key, serial):
                self._sent.drop(Key(*key), serial)
                return Done()
        return self.answer_peer(question)

    def answer_peer(self, question: Question) -> Outcome:
        """The questions that another worker may ask too, on its own thread."""
        match question:
            case messages.Fetch(id):
                array = self._on_host(id)
                return array if isinstance(array, Failure) else messages.Value(array)
            case messages.Peek():
                incarnations = {device.full_name: device.incarnation for device in self.devices}
                return partial(answer_peek, question, self._sent, incarnations)
            case messages.ReadValue(start=start, stop=stop) if stop - start <= _READ_AT_ONCE:
                try:
                    return self._collectives.offers.answer(question)
                except Error as error:
                    return Failure.of(error)
            case messages.ReadValue() | messages.ReadMerged() | messages.CheckOffer():
                return partial(self._collectives.offers.answer, question)
        return unexpected(question)

    def arrays(self) -> Iterator[Array]:
        """All that it holds. Several may be the same."""
        yield from (each._value for each in self._objects.copy().values() if isinstance(each, Tensor))
        yield from self._sent.values()
        for device in self.devices:
            yield from device.variables.values()

    def close(self) -> None:
        self._peers.close()
        for connection in self._attached.copy():
            connection.end(UnavailableError("the session is over"))
        self._dispatcher.state.close()
        self._objects.clear()
        self._sent.clear()

    def _find(self, id: int) -> Any:
        found = self._objects.get(id)
        if found is None:
            return Failure.of(InvalidArgumentError(f"{self.task} has no tensor or op {id}"))
        return found

    def _run(self, run: Run, op: Any, inputs: list[Any]) -> list[Tensor] | Failure:
        for each in op, *inputs:
            if type(each) is Failure:
                return each
        try:
            outputs: list[Tensor] = op.run(inputs)
            if len(outputs) != len(run.outputs):
                raise InvalidArgumentError(f"the op has {len(outputs)} outputs, not {len(run.outputs)}")
        except Error as error:
            return self._failure(error)
        except (Exception, SystemExit) as error:  # a user's kernel may raise anything
            return self._failure(attributed(error, self.task))
        return outputs

    def _pull(self, pull: messages.Pull) -> Answer:
        try:
            source = self._peers.connection_to(pull.source_task)
            if source is None:
                raise UnavailableError(f"{pull.source_task} has left the cluster")
            value = source.call(messages.Fetch(pull.source_id), messages.Value)
        except Error as error:
            return self._finish([pull.id], self._failure(attributed(error, f"copying to {self.task}")))
        return self._finish([pull.id], self._place(pull.device, value.array))

    def _copy_sent(self, copy: messages.CopySent) -> Answer:
        try:
            holder = self._peers.connection_to(copy.holder)
            sent = holder.call(copy.peek, messages.Sent) if holder else peek(copy.peek, self._sent)
        except Error as error:
            return self._finish([copy.id], self._failure(error))
        answer = self._finish([copy.id], self._place(copy.device, sent.array))
        return answer if isinstance(answer, Failure) else messages.Copied(sent.serial, sent.array.shape)

    def _finish(self, ids: list[int], outcome: list[Tensor] | Failure) -> Answer:
        """A caller that gives up has released the unfinished outputs, and then they are not kept."""
        with self._lock:
            released = [id for id in ids if id not in self._objects]
            self._keep(ids, outcome)
            for id in released:
                self._objects.pop(id, None)
        return outcome if isinstance(outcome, Failure) else Done([each.shape for each in outcome])

    def _keep(self, ids: list[int], outcome: list[Tensor] | Failure) -> None:
        values = itertools.repeat(outcome) if isinstance(outcome, Failure) else outcome
        self._objects.update(zip(ids, values, strict=False))

    def _on_host(self, id: int) -> Array | Failure:
        found: Tensor | Failure = self._find(id)
        if isinstance(found, Failure):
            return found
        if found.dtype == dtypes.RESOURCE:
            return Failure.of(InvalidArgumentError(f"a variable's handle cannot leave {found.device}"))
        try:
            return found._on_host()
        except Error as error:
            return self._failure(error)

    def _place(self, position: int, array: Array) -> list[Tensor] | Failure:
        """Nothing writes to the array, so a CPU need not copy it."""
        device = self.devices[position]
        if not device.own_memory:
            return [Tensor(array, device.spec(array.dtype, array.shape))]
        try:
            return [device.from_host(array)]
        except Error as error:
            return self._failure(error)

    def _failure(self, error: Error) -> Failure:
        return Failure.of(error, next(self._serials))
