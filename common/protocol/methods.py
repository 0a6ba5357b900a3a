"""The methods that a coordinator runs. Each has a folder in `tasks/` on both sides."""

import importlib
from types import ModuleType

from fedglm.common.errors import unsupported

HORIZONTAL_METHODS = ("newton", "admm")
VERTICAL_METHODS = ("gram", "sealed")
METHODS = (*HORIZONTAL_METHODS, *VERTICAL_METHODS)


def method_module(package: str, method: str, vertical: bool) -> ModuleType:
    """One side's half of a method, from that side's `tasks` package."""
    if method not in METHODS:
        raise unsupported(
            f"A coordinator runs {', '.join(sorted(METHODS))}. For a fit among peers, run "
            "`fedglm peer` at each site."
        )
    if vertical != (method in VERTICAL_METHODS):
        holds = "different rows" if vertical else "different columns, linked with --id"
        raise unsupported(
            f"The method {method} is for sites that hold {holds}. Leave the method at auto."
        )
    return importlib.import_module(f"{package}.{method}.fit")
