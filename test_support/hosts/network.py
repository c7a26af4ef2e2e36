"""Hosts on one bridge, and faults between them.

A namespace has no name, and lasts only while a descriptor or a process holds it. So nothing is left on the
machine however a test ends, and any number of networks can use the same addresses.
"""

import ctypes
import functools
import os
import shutil
import subprocess
import sys
from contextlib import ExitStack, contextmanager

_CLONE_NEWNET = 0x40000000
_OWN = "/proc/thread-self/ns/net"
_PATH = f"{os.environ.get('PATH', '')}:/usr/sbin:/sbin"
_PROBES = {
    "mount": "setsid --wait nsenter --net=/proc/self/ns/net unshare --mount mount --bind /tmp /tmp",
    "pid": "setpriv --pdeathsig=KILL unshare --pid --fork --kill-child --mount-proc true",
}


@functools.cache
def why_no_hosts(*namespaces):
    """None if hosts can be made here, and the other `namespaces` too, which are "mount" or "pid"."""
    if sys.platform != "linux" or not all(shutil.which(each, path=_PATH) for each in ("ip", "nft")):
        return "test hosts need Linux, with iproute2 and nftables"
    try:
        with Network() as network:
            network.add_host()
    except (OSError, RuntimeError) as error:
        return f"test hosts need the right to make network namespaces, which root has: {error}"
    for kind in namespaces:
        try:
            subprocess.run(_PROBES[kind].split(), capture_output=True, timeout=60, check=True)
        except (OSError, subprocess.SubprocessError) as error:
            return f"this test needs util-linux, and the right to make {kind} namespaces: {error}"
    return None


def _call(function, *arguments):
    if getattr(ctypes.CDLL(None, use_errno=True), function)(*arguments):
        raise OSError(ctypes.get_errno(), f"{function}: {os.strerror(ctypes.get_errno())}")


def enter(path):
    """Move the calling thread, with the sockets, threads and processes that it makes from now on."""
    with open(path) as namespace:
        _call("setns", namespace.fileno(), _CLONE_NEWNET)


class _Namespace:
    def __init__(self):
        with open(_OWN) as before:
            _call("unshare", _CLONE_NEWNET)
            self._descriptor = os.open(_OWN, os.O_RDONLY)
            _call("setns", before.fileno(), _CLONE_NEWNET)
        self.path = f"/proc/{os.getpid()}/fd/{self._descriptor}"

    @contextmanager
    def entered(self):
        with open(_OWN) as before:
            enter(self.path)
            try:
                yield self
            finally:
                _call("setns", before.fileno(), _CLONE_NEWNET)

    def configure(self, command, *lines):
        with self.entered():
            options = {"capture_output": True, "text": True, "timeout": 60, "env": {"PATH": _PATH}}
            done = subprocess.run(command.split(), input="\n".join([*lines, ""]), **options)
        if done.returncode:
            raise RuntimeError(f"{command}: {done.stderr.strip()}")

    def close(self):
        if self.path is not None:
            os.close(self._descriptor)
            self.path = None


class Host(_Namespace):
    def __init__(self, switch, number):
        super().__init__()
        self.number, self.address = number, f"10.213.0.{number}"
        self._switch = switch
        peer = f"eth0 address 02:00:00:00:00:{number:02x} netns {self.path}"
        switch.configure(
            "ip -batch -",
            f"link add to{number} type veth peer name {peer}",
            f"link set to{number} master hub up",
        )
        self.configure(
            "ip -batch -", f"address add {self.address}/24 dev eth0", "link set eth0 up", "link set lo up"
        )

    def vanish(self):
        """As in a power cut: nothing that it sends from now on arrives, not even the end of a connection."""
        self._switch.configure("ip -batch -", f"link delete to{self.number}")
        self.close()

    def unroutable(self):
        """How often it has tried to reach an IPv4 address outside its network."""
        with self.entered(), open("/proc/thread-self/net/snmp") as table:
            names, counts = (line.split() for line in table if line.startswith("Ip:"))
        return int(counts[names.index("OutNoRoutes")])

    def traffic(self):
        """The bytes that it has sent and received, headers included, as its kernel counts them."""
        with self.entered(), open("/proc/thread-self/net/dev") as table:
            counts = next(line for line in table if "eth0:" in line).partition(":")[2].split()
        return int(counts[8]), int(counts[0])


class Network:
    def __init__(self):
        self._hosts = []
        with ExitStack() as namespaces:
            self._switch = _Namespace()
            namespaces.callback(self._switch.close)
            self._switch.configure("ip -batch -", "link add hub type bridge", "link set hub up")
            self.heal()
            self._namespaces = namespaces.pop_all()

    def add_host(self, in_place_of=None):
        """A new host may take the address of one that has vanished."""
        self._hosts.append(Host(self._switch, in_place_of.number if in_place_of else len(self._hosts) + 1))
        self._namespaces.callback(self._hosts[-1].close)
        return self._hosts[-1]

    def drop(self, *routes, percent=100):
        """Lose that share of the packets from the first host of each pair to the second, until `heal`."""
        chance = "" if percent == 100 else f"numgen random mod 100 < {percent}"
        rules = (f"ip saddr {source.address} ip daddr {target.address}" for source, target in routes)
        self._switch.configure(
            "nft -f -", *(f"add rule bridge faults wire {each} {chance} drop" for each in rules)
        )

    def partition(self, host, *others):
        self.drop(*((host, other) for other in others), *((other, host) for other in others))

    def heal(self):
        chain = "chain wire { type filter hook forward priority 0; }"
        self._switch.configure("nft -f -", "flush ruleset", f"table bridge faults {{ {chain}; }}")

    def close(self):
        self._namespaces.close()

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.close()
