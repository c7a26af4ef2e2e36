"""The reference runtime, with its client and each worker on separate hosts.

python -m tensorproof run --backend test_support.hosts.backend:HostsBackend --clause CLU,SES
"""

from tensorproof import Unsupported
from tensorproof.adapters._reference.workers import Workers
from tensorproof.adapters.reference import ReferenceBackend
from test_support.hosts.cluster import HostCluster
from test_support.hosts.network import Network, enter, why_no_hosts


class HostsBackend(ReferenceBackend):
    """The process that starts its workers stays on the client's host until it ends."""

    name = "reference-hosts"
    _network = None

    def start_workers(self, count):
        if reason := why_no_hosts():
            raise Unsupported(reason)
        if self._network is not None:
            self._network.close()
        self._network = Network()
        enter(self._network.add_host().path)
        return Workers(HostCluster(self._network, count))
