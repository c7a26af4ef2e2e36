"""The question of a Recv, which crosses between processes."""

from __future__ import annotations

from collections.abc import Mapping

from reference_runtime._cluster.wire import messages
from reference_runtime._core import dtypes
from reference_runtime._core.errors import AbortedError
from reference_runtime._resources.rendezvous import Key, Rendezvous


def peek(question: messages.Peek, local: Rendezvous) -> messages.Sent:
    dtype = dtypes.as_dtype(question.dtype)
    return messages.Sent(*local.peek(Key(*question.key), dtype, question.taken, question.timeout))


def answer_peek(question: messages.Peek, local: Rendezvous, incarnations: Mapping[str, int]) -> messages.Sent:
    """The sender's side of a Recv in another process."""
    key = Key(*question.key)
    present = incarnations.get(key.send_device)
    if present != key.incarnation:
        now = "there is no such device" if present is None else f"that device's is {present}"
        raise AbortedError(f"{key} will never come: {now}")
    return peek(question, local)
