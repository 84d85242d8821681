"""Real servers, a faulty network and child processes, for the tests and the benchmarks.

Everything listens on loopback, and nothing here imports aiolocks or pytest.
"""

from .cluster import Cluster
from .deployments import Replicated, Sentinel
from .proxy import Proxy
from .servers import MissingServer, Server, Unsupported
from .waiting import block_until, soon, until
from .workers import Worker, WorkerError

__all__ = [
    "Cluster",
    "MissingServer",
    "Proxy",
    "Replicated",
    "Sentinel",
    "Server",
    "Unsupported",
    "Worker",
    "WorkerError",
    "block_until",
    "soon",
    "until",
]
