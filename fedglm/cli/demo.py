"""`fedglm demo`: both ways of splitting generated data, each beside the pooled fit."""

import argparse
from pathlib import Path
from typing import NamedTuple

import msgspec

from fedglm.cli.output import progress_line
from fedglm.common.errors import bad_settings
from fedglm.common.study.definition import Definition
from fedglm.display.text import Grid, figure
from fedglm.local import example
from fedglm.local.simulation import simulate
from fedglm.report import summary
from fedglm.report.definition import heading


class Scene(NamedTuple):
    method: str
    vertical: bool
    l2: float
    story: str


SCENES = [
    Scene("gram", True, 5, "Sites send Gram contributions, and the coordinator solves the dual."),
    Scene("sealed", True, 0, "Sites compute on secret shares. Nobody sees another party's rows."),
    Scene("admm", False, 0, "Sites fit locally, and their updates arrive only as a masked sum."),
]
LARGEST_DIFFERENCE = 1e-4


def demo(args: argparse.Namespace) -> int:
    patients = example.patients()
    by_columns, by_rows = example.by_columns(patients), example.by_rows(patients)
    if args.data:
        files = {f"{site}.csv": each.write_csv() for site, each in (by_columns | by_rows).items()}
        files |= {"study.toml": example.DEFINITION, "plan.toml": example.PLAN}
        _write({args.data / name: content for name, content in files.items()})
        return 0
    print(f"{len(patients):,} generated patients. Each site is a process, behind mutual TLS.")
    definition = msgspec.toml.decode(example.DEFINITION, type=Definition)
    print(f"{heading(definition)}\n{example.FORMULA}")
    worst = 0.0
    for scene in SCENES:
        penalty = f", with l2 = {scene.l2}" if scene.l2 else ""
        split = summary.SPLITS["vertical" if scene.vertical else "horizontal"]
        print(f"\n{scene.method}: three sites hold {split}{penalty}\n{scene.story}\n", flush=True)
        with progress_line() as progress:
            result = simulate(
                by_columns if scene.vertical else by_rows,
                example.FORMULA,
                id="id" if scene.vertical else None,
                definition=definition,
                method=scene.method,
                l2=scene.l2,
                progress=progress,
            )
        pooled = example.pooled_fit(patients, scene.l2)
        rows, difference = [], 0.0
        for term in result.terms:
            estimate, expected = term.estimate or 0.0, pooled[term.term]
            difference = max(difference, abs(estimate - expected))
            cells = f"{estimate:.7f}", f"{expected:.7f}", figure(term.std_error) or "-"
            rows.append([term.term, term.site or "all", *cells])
        print(Grid(["Term", "Site", "Federated", "Pooled", "Std. error"], rows, names=2))
        print(f"\nLargest difference {difference:.1e}. {summary.effort(result.fit)}", flush=True)
        worst = max(worst, difference)
    print("\nNext: `fedglm demo --data example` writes these files and a plan, for `fedglm run`.")
    return 0 if worst <= LARGEST_DIFFERENCE else 1


def _write(contents: dict[Path, str]) -> None:
    for path, content in contents.items():
        if path.exists() and path.read_bytes() != content.encode():
            raise bad_settings(f"{path} exists already. Choose another folder.")
    for path, content in contents.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode())
        print(path)
