"""What a worker keeps for one client: tensors, programs, sent values and, if it is isolated, variables.

The thread that reads the connection runs the client's ops, in order. One that may wait for another gets a
thread of its own; its caller waits for it, so nothing can refer to its outputs before they exist. An op that
fails leaves its failure in place of each output, and so fails whatever depends on it, and nothing else.
"""

from __future__ import annotations

import itertools
import secrets
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NoReturn

from reference_runtime._base.errors import Error, InvalidArgumentError, UnavailableError, attributed
from reference_runtime._cluster.client.rendezvous import ClientCollectives, hand_out, look_in
from reference_runtime._cluster.wire import messages
from reference_runtime._cluster.wire.channel import Channel, ProtocolError
from reference_runtime._cluster.wire.connection import Link
from reference_runtime._cluster.wire.messages import Answer, Array, Done, Failure, Notice, Question, Run
from reference_runtime._cluster.wire.ops import Program
from reference_runtime._cluster.worker.peers import Peers
from reference_runtime._devices.cpu import CpuDevice
from reference_runtime._devices.names import DeviceName, full_name
from reference_runtime._dispatch.dispatcher import Dispatcher
from reference_runtime._dispatch.placement import Placement, Placer
from reference_runtime._execution.executors import Executors
from reference_runtime._state.rendezvous import Key
from reference_runtime._state.resources import VariableStore
from reference_runtime._values import dtypes
from reference_runtime._values.tensor import Tensor


class _SessionCpu(CpuDevice):
    """One of the worker's CPUs, under the name that this client has for it."""

    def __init__(
        self, name: DeviceName, dispatcher: Dispatcher, incarnation: int, shared: VariableStore | None
    ) -> None:
        super().__init__(name, dispatcher)
        self.incarnation = incarnation
        self._own = self.variables
        self.variables = shared or self._own

    def close(self) -> None:
        self._own.close()


class Session:
    def __init__(
        self, channel: Channel, opening: messages.Open, secret: str, cpus: Sequence[tuple[int, VariableStore]]
    ) -> None:
        """`cpus` has each one's incarnation, and the variables that clients share on it."""
        task = full_name(f"{opening.task}/device:CPU:0").address_space
        self.id = secrets.token_hex(16)
        self.task = str(task)
        self.timeout = timeout = opening.timeout
        self._dispatcher = Dispatcher(Placer(Placement.SILENT, False), Executors(timeout, False, 0), timeout)
        self.devices = [
            _SessionCpu(task.on_task("CPU", i), self._dispatcher, life, None if opening.isolated else shared)
            for i, (life, shared) in enumerate(cpus)
        ]
        self._dispatcher.change_devices(self.devices)
        self._lock = threading.Lock()  # a release and a late output do not cross
        self._objects: dict[int, Any] = {}
        self._serials = itertools.count(1)
        self._unfinished = Failure.of(InvalidArgumentError(f"the tensor on {self.task} is not finished"))
        self.link = Link(channel, "the client", timeout, self)
        self._peers = Peers(self.task, self.link, secret)
        self._sent = self._dispatcher.rendezvous
        self._dispatcher.collectives = ClientCollectives(self.link)

    def notice(self, notice: Notice) -> Failure | None:
        if type(notice) is int:  # these two come for every op, and `match` is slow
            with self._lock:
                self._objects.pop(notice, None)
            return None
        if type(notice) is Run:
            outcome = self._run(notice, self._find(notice.program), [*map(self._find, notice.inputs)])
            self._keep(notice.outputs, outcome)
            return outcome if isinstance(outcome, Failure) else None
        match notice:
            case messages.Put(id, device, array):
                self._objects[id] = self._tensor(device, array)
            case messages.Define(id, device):
                try:
                    self._objects[id] = Program(notice, self.devices[device])
                except Error as error:
                    self._objects[id] = self._failure(attributed(error, self.task))
            case messages.Roster():
                self._peers.change(notice)
        return None

    def answer(self, question: Question) -> Answer | Callable[[], Answer]:
        if type(question) is messages.Fetch:  # the most common
            return self._fetch(question.id)
        match question:
            case messages.Ping():
                return Done()
            case messages.Describe(id):
                found = self._find(id)
                return found if isinstance(found, Failure) else Done([found.shape])
            case Run():
                program, inputs = self._find(question.program), [*map(self._find, question.inputs)]
                work = self._filling(question.outputs, lambda: self._run(question, program, inputs))
                waits = isinstance(program, Program) and program.waits
                return work if waits or question.cancellable else work()
            case messages.Pull():
                return self._filling([question.id], lambda: self._pull(question))
            case messages.Collect():
                return self._collecting(question)
            case messages.Drop(key, serial):
                self._sent.drop(Key(*key), serial)
                return Done()
        return self.lend(question)

    def lend(self, question: Question) -> Answer | Callable[[], Answer]:
        """The questions that another worker may ask too, on its own thread."""
        match question:
            case messages.Fetch(id):
                return self._fetch(id)
            case messages.Look():
                incarnations = {device.full_name: device.incarnation for device in self.devices}
                return hand_out(question, self._sent, incarnations)
        raise ProtocolError(f"{type(question).__name__} is out of place")

    def arrays(self) -> Iterator[Array]:
        """All that it holds. Several may be the same."""
        yield from (each._value for each in self._objects.copy().values() if isinstance(each, Tensor))
        yield from self._sent.values()
        for device in self.devices:
            yield from device.variables.values()

    def close(self) -> None:
        self._peers.close()
        self._dispatcher.close()
        self._objects.clear()
        self._sent.clear()

    def _find(self, id: int) -> Any:
        found = self._objects.get(id)
        if found is None:
            return Failure.of(InvalidArgumentError(f"{self.task} has no tensor or program {id}"))
        return found

    def _fetch(self, id: int) -> Answer:
        found = self._find(id)
        if isinstance(found, Failure):
            return found
        if found.dtype == dtypes.RESOURCE:
            return Failure.of(InvalidArgumentError(f"a variable's handle cannot leave {self.task}"))
        return messages.Value(found._value)

    def _run(self, run: Run, program: Any, inputs: list[Any]) -> list[Tensor] | Failure:
        for each in program, *inputs:
            if type(each) is Failure:
                return each
        try:
            outputs: list[Tensor] = program.run(inputs)
            if len(outputs) != len(run.outputs):
                raise InvalidArgumentError(f"the op has {len(outputs)} outputs, not {len(run.outputs)}")
        except Error as error:
            return self._failure(error)
        except Exception as error:
            return self._failure(attributed(error, self.task))
        return outputs

    def _pull(self, pull: messages.Pull) -> list[Tensor] | Failure:
        try:
            source = self._peers.link_to(pull.source_task)
            if source is None:
                raise UnavailableError(f"{pull.source_task} has left the cluster")
            value = source.call(messages.Fetch(pull.source_id), messages.Value)
        except Error as error:
            return self._failure(attributed(error, f"copying to {self.task}"))
        return [self._tensor(pull.device, value.array)]

    def _collecting(self, collect: messages.Collect) -> Callable[[], Answer]:
        serial = 0

        def copy() -> list[Tensor] | Failure:
            nonlocal serial
            try:
                holder, look = self._peers.link_to(collect.holder), collect.look
                sent = holder.call(look, messages.Sent) if holder else look_in(self._sent, look)
            except Error as error:
                return self._failure(error)
            serial = sent.serial
            return [self._tensor(collect.device, sent.array)]

        def answer() -> Answer:
            done = fill()
            return messages.Collected(serial, done.shapes[0]) if isinstance(done, Done) else done

        fill = self._filling([collect.id], copy)
        return answer

    def _filling(self, ids: list[int], work: Callable[[], list[Tensor] | Failure]) -> Callable[[], Answer]:
        """A caller that gives up releases the outputs before they exist, and then they are not kept."""
        self._keep(ids, self._unfinished)

        def answer() -> Answer:
            outcome = work()
            with self._lock:
                released = [id for id in ids if id not in self._objects]
                self._keep(ids, outcome)
                for id in released:
                    self._objects.pop(id, None)
            return outcome if isinstance(outcome, Failure) else Done([each.shape for each in outcome])

        return answer

    def _keep(self, ids: list[int], outcome: list[Tensor] | Failure) -> None:
        values = itertools.repeat(outcome) if isinstance(outcome, Failure) else outcome
        self._objects.update(zip(ids, values, strict=False))

    def _tensor(self, device: int, array: Array) -> Tensor:
        return Tensor(array, self.devices[device].spec(array.dtype, array.shape))

    def _failure(self, error: Error) -> Failure:
        return Failure.of(error, next(self._serials))


class Visitor:
    """Handles another worker's link to a session."""

    def __init__(self, session: Session) -> None:
        self.answer = session.lend

    def notice(self, notice: Notice) -> NoReturn:
        raise ProtocolError("a visitor may only ask")
