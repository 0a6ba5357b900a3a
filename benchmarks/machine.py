"""The hardware and versions that every figure depends on."""

import os
import platform
import re
import subprocess
from importlib.metadata import version
from pathlib import Path

import numpy  # noqa: F401  (threadpoolctl sees only libraries that are loaded)
import psutil
from threadpoolctl import threadpool_info

from benchmarks.environments import ENVIRONMENTS, HERE
from benchmarks.measure import CORES, Plan

PACKAGES = ("fedglm", "numpy", "scipy", "polars", "grpcio", "cryptography")


def summary(plan: Plan) -> str:
    memory = psutil.virtual_memory().total / 2**30
    blas = next((pool for pool in threadpool_info() if pool["user_api"] == "blas"), {})
    forced = os.environ.get("OPENBLAS_CORETYPE")
    lines = [
        "# Benchmarks",
        "",
        f"- Machine: {_processor()}, {CORES} cores, {memory:.0f} GiB, {platform.system()} "
        f"{platform.release()}; load average {os.getloadavg()[0]:.2f} at the start",
        f"- BLAS: {blas.get('internal_api')} {blas.get('version')}, kernel "
        f"{blas.get('architecture')}" + (f" (OPENBLAS_CORETYPE={forced})" if forced else ""),
        "- Threads: one BLAS thread in each process, and every core open to both sides. A peer "
        "in one process is also run with a thread for each core, and its better time counts",
        "- Files: fedglm's parties write their audit logs, ledgers and jobs, but do not sync them "
        "to disk. A real site also waits for its disk",
        f"- Python {platform.python_version()}, "
        + ", ".join(f"{name} {version(name)}" for name in PACKAGES)
        + _commit(),
        "- Peers: " + ", ".join(each.requirements[0].replace("==", " ") for each in ENVIRONMENTS),
    ]
    if plan.quick:
        lines.append("- **A quick run on small tables. It tests the suite and judges no target.**")
    return "\n".join(lines)


def _processor() -> str:
    info = Path("/proc/cpuinfo")
    found = re.search(r"model name\s*: (.+)", info.read_text()) if info.exists() else None
    return found[1] if found else platform.machine()


def _commit() -> str:
    if not (HERE.parent / ".git").exists():
        return ""
    command = ["git", "--no-optional-locks", "log", "-1", "--format=%h"]
    return "; commit " + subprocess.check_output(command, cwd=HERE, text=True).strip()
