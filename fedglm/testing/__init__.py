"""A real consortium on this machine, for tests, benchmarks and `simulate`. See docs/testing.md."""

from fedglm.local.consortium import Consortium
from fedglm.local.peers import Peers

__all__ = ["Consortium", "Peers"]
