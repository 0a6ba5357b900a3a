"""One regression over data that no site hands over.

`simulate` fits local tables as if each were a site. `connect` gives an analyst's link to a real
consortium. Both return a `Result`.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from fedglm.analyst.connection import Connection, connect
    from fedglm.common.errors import FedglmError
    from fedglm.common.tables.source import Source
    from fedglm.local.simulation import describe, run, simulate, survival, table1
    from fedglm.results.description import Description
    from fedglm.results.plan import PlanResult
    from fedglm.results.result import Result, load

__all__ = [
    "Connection",
    "Description",
    "FedglmError",
    "PlanResult",
    "Result",
    "Source",
    "connect",
    "describe",
    "load",
    "run",
    "simulate",
    "survival",
    "table1",
]

# Every site process imports this package, so nothing is loaded until it is asked for.
_HOMES = {
    "Connection": "analyst.connection",
    "Description": "results.description",
    "FedglmError": "common.errors",
    "PlanResult": "results.plan",
    "Result": "results.result",
    "Source": "common.tables.source",
    "connect": "analyst.connection",
    "describe": "local.simulation",
    "load": "results.result",
    "run": "local.simulation",
    "simulate": "local.simulation",
    "survival": "local.simulation",
    "table1": "local.simulation",
}

if not TYPE_CHECKING:  # or type checkers would accept any name

    def __getattr__(name):
        if name == "__version__":
            return import_module("importlib.metadata").version("fedglm")
        if name not in _HOMES:
            raise AttributeError(f"module 'fedglm' has no attribute {name!r}")
        return getattr(import_module(f"fedglm.{_HOMES[name]}"), name)

    def __dir__():
        return [*__all__, "__version__"]
