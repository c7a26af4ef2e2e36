"""Workers on hosts of their own, each running the command `python -m reference_runtime.worker`.

A helper imports that command once, and forks to run it, since a test may replace a thousand workers.
"""

import itertools
import os

import multiprocess

import reference_runtime as rr
from reference_runtime import worker
from reference_runtime._cluster.launch import processes
from reference_runtime._cluster.worker.options import WorkerOptions
from tensorproof._processes import Child
from test_support.hosts.network import enter
from test_support.waiting import DEADLINE


class HostCluster(rr.Cluster):
    """`arguments` are added to each worker's command."""

    def __init__(self, network, workers, arguments=()):
        super().__init__(workers, "worker", None, WorkerOptions())
        self.network, self.arguments = network, list(map(str, arguments))
        with self._starting():
            self._helper = Child(_serve, self._secret, capture=False)
            self._resources.callback(self._helper.close)

    def host(self, number):
        return self._slots[number].host

    def vanish(self, number):
        """Its host goes, and `replace` brings a new one with the same address."""
        self.host(number).vanish()
        self.kill(number)

    def _new_slot(self):
        return _Slot(self, self._added)

    def _ask_helper(self, *request):
        self._helper.send(request)
        return self._helper.receive(DEADLINE)


class _Slot:
    def __init__(self, cluster, number):
        self._cluster, self._number, self._ports = cluster, number, itertools.count(2222)
        self.host = cluster.network.add_host()
        self.replace(same_address=False)

    def where(self):
        return self._address, self._pid

    def signal(self, action):
        self._cluster._ask_helper(self._number, action)

    def replace(self, same_address):
        self.signal("kill")
        if self.host.path is None:
            self.host = self._cluster.network.add_host(in_place_of=self.host)
        self._port = self._port if same_address else next(self._ports)
        arguments = ["--host", self.host.address, "--port", str(self._port), *self._cluster.arguments]
        self._address, self._pid = self._cluster._ask_helper(self._number, "start", self.host.path, arguments)
        assert self._address, "the worker did not start"

    def close(self):
        self.signal("kill")


def _serve(requests, reply, secret):
    from reference_runtime._cluster.wire.tls import context_for

    os.environ[worker.SECRET_VARIABLE] = secret
    context_for(secret, accepting=True)
    running = {}
    for number, action, *start in requests:
        if action == "start":
            output, its_end = os.pipe()
            running[number] = multiprocess.get_context("fork").Process(target=_run, args=[its_end, *start])
            running[number].start()
            os.close(its_end)
            with open(output) as lines:
                reply((lines.readline().strip(), running[number].pid))
            continue
        if number in running and not processes.apply(running[number], action):
            del running[number]
        reply(None)


def _run(output, namespace, arguments):
    enter(namespace)
    os.dup2(output, 1)
    os.close(output)
    worker.main(arguments)
