"""A session's links to the same client's sessions on other workers."""

from __future__ import annotations

import threading
from typing import NoReturn

from reference_runtime._base.errors import UnavailableError
from reference_runtime._cluster.wire.channel import ProtocolError
from reference_runtime._cluster.wire.connect import dial
from reference_runtime._cluster.wire.connection import Link
from reference_runtime._cluster.wire.messages import Done, Peer, Roster, Visit


class Peers:
    """Each link is made when it is first needed, and again if it was lost."""

    def __init__(self, own_task: str, client: Link, secret: str) -> None:
        self._own_task = own_task
        self._client = client
        self._secret = secret
        self._lock = threading.Lock()  # guards the three below; never held while dialling
        self._client_task = ""
        self._known: dict[str, Peer | None] = {}
        self._links: dict[str, tuple[Peer, Link]] = {}

    def change(self, roster: Roster) -> None:
        with self._lock:
            self._client_task = roster.client
            self._known |= roster.peers
            for task, (peer, link) in list(self._links.items()):
                if self._known[task] != peer:
                    del self._links[task]
                    link.end(_departed(task))

    def link_to(self, task: str) -> Link | None:
        with self._lock:
            if task == self._client_task:
                return self._client
            peer, link = self._known.get(task), self._live(task)
        if peer is None or task == self._own_task:
            return None
        return link or self._visit(task, peer)

    def close(self) -> None:
        self.change(Roster("", dict.fromkeys(self._known.copy())))

    def _live(self, task: str) -> Link | None:
        _, link = self._links.get(task, (None, None))
        return link if link is not None and link.lost is None else None

    def _visit(self, task: str, peer: Peer) -> Link:
        timeout = self._client.timeout
        channel, _ = dial(task, peer.address, self._secret, Visit(peer.session), Done, timeout)
        with self._lock:
            link = self._live(task)
            if link is None and self._known[task] == peer:
                link = Link(channel, f"{task} at {peer.address}", timeout, _AsksOnly()).start()
                self._links[task] = peer, link
                return link
        channel.close()
        if link is None:
            raise _departed(task)
        return link


class _AsksOnly:
    def notice(self, message: object) -> NoReturn:
        raise ProtocolError(f"it sent a visitor {type(message).__name__}")

    answer = notice


def _departed(task: str) -> UnavailableError:
    return UnavailableError(f"{task} was replaced, or has left the cluster")
