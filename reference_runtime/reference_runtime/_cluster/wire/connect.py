"""The calling side of a new connection."""

from __future__ import annotations

import socket
import time
from contextlib import ExitStack
from typing import TypeVar

from reference_runtime._cluster.spec import split_address
from reference_runtime._cluster.wire import messages
from reference_runtime._cluster.wire.channel import Channel
from reference_runtime._cluster.wire.stream import ProtocolError
from reference_runtime._core.errors import DeadlineExceededError, Error, UnavailableError, attributed

_A = TypeVar("_A")


def connect(
    task: str, address: str, secret: str, greeting: messages.Greeting, expected: type[_A], timeout: float
) -> tuple[Channel, _A]:
    """A channel to a worker, and its answer to the greeting. Every error names the task and the address."""
    timeout = min(timeout, messages.MAX_TIMEOUT)
    deadline, worker = time.monotonic() + timeout, f"{task} at {address}"
    try:
        with ExitStack() as on_failure:
            channel = Channel(socket.create_connection(split_address(address), timeout), deadline)
            on_failure.callback(channel.close)
            channel.authenticate(secret, accepting=False)
            channel.send([messages.Request(0, greeting)])
            match channel.receive():
                case [messages.Reply(answer=messages.Failure() as failure)]:
                    raise failure.error()
                case [messages.Reply(answer=answer)] if isinstance(answer, expected):
                    on_failure.pop_all()
                    return channel, answer
            raise ProtocolError("it did not answer the greeting")
    except TimeoutError:
        raise DeadlineExceededError(f"{worker} did not answer within {timeout:.3g} s") from None
    except (OSError, UnicodeError) as error:
        raise UnavailableError(f"{worker} cannot be reached: {error}") from None
    except Error as error:
        raise attributed(error, worker) from None


def ask_status(task: str, address: str, secret: str, timeout: float) -> messages.Report:
    channel, report = connect(task, address, secret, messages.Status(), messages.Report, timeout)
    channel.close()
    return report
