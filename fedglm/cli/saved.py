"""Commands on finished fits. Model files need no coordinator."""

import argparse
import io
import sys
from pathlib import Path

import msgspec

from fedglm.cli import running
from fedglm.cli.effects import requested
from fedglm.cli.output import refuse_overwriting, say, show, show_json
from fedglm.common.errors import unsupported
from fedglm.display.text import Grid, count, counted, decimals, figure, p_value, printable, shorten
from fedglm.inference.estimates import estimates, rank
from fedglm.report.manuscript import contrasts_table
from fedglm.report.summary import cut_short
from fedglm.results.model_file import write_whole
from fedglm.results.result import Result, load


def compare(args: argparse.Namespace) -> None:
    smaller, larger = sorted(
        (_find(name, args) for name in args.fits), key=lambda result: rank(result.fit)
    )
    test = larger.compare(smaller)
    if args.json:
        show_json(test._asdict())
        return
    rows = [
        [shorten(fit.formula, 60), count(fit.df_resid), decimals(fit.deviance), decimals(fit.aic)]
        for fit in (smaller, larger)
    ]
    print(f"{Grid(['Model', 'Residual df', 'Deviance', 'AIC'], rows)}\n\n{test}")
    if larger.fit.robust:
        print("The fit is robust, so the test uses its sandwich covariance and not the deviances.")
    elif larger.fit.layout.model.firth:
        print("The fit has Firth's correction, so the test uses its covariance, not the deviances.")
    elif larger.random_std_dev is not None and larger.scale:
        print("The fits are by REML, so the test uses the covariance, and not their criteria.")
    elif larger.fit.layout.model.weights:
        print("This takes the weights for counts or precisions. Sampling weights need --robust.")


def effects(args: argparse.Namespace) -> None:
    result = _find(args.fit, args)
    contrasts, curves = requested(result, args)
    tests = {term: test for term, test in result.term_tests().items() if test}
    _warn_if_cut_short(result)
    fields = {
        "term_tests": [{"term": term} | test._asdict() for term, test in tests.items()],
        "contrasts": [contrast._asdict() for contrast in contrasts],
        "curves": [curve.to_dict() for curve in curves],
    }
    statistic = "Wald chi-squared" if result.scale is None else "Wald F"
    rows = [[term, figure(t.statistic), str(t.df), p_value(t.p_value)] for term, t in tests.items()]
    grids = [Grid(["Term", statistic, "df", "p"], rows), contrasts_table(result.fit, contrasts)]
    grids += [contrasts_table(result.fit, curve.sampled(11)) for curve in curves]
    nothing = "This fit has no term with a standard error, so there is nothing to test."
    show(args, fields, "\n\n".join(str(grid) for grid in grids if grid.rows) or nothing)


def intervals(args: argparse.Namespace) -> None:
    if not 1e-9 < args.level < 1 - 1e-9:
        args.usage_error("--level must be between 0 and 1, such as 0.9")
    result = _find(args.fit, args)
    terms = estimates(result.fit, 1 - args.level)
    _warn_if_cut_short(result)
    rows = [[t.term, *map(figure, (t.estimate, t.ci_low, t.ci_high))] for t in terms]
    percent = f"{100 * args.level:g}%"
    grid = Grid(["Term", "Estimate", f"Lower {percent}", f"Upper {percent}"], rows)
    show(args, {"level": args.level, "terms": [term._asdict() for term in terms]}, grid)


def predict(args: argparse.Namespace) -> None:
    from fedglm.common.tables.export import write_csv
    from fedglm.inference.prediction import predictions

    refuse_overwriting(filter(None, [args.model, args.data, args.mapping]), args.out)
    model = load(args.model)
    frame = predictions(
        model.fit, running.source(args.data, args), args.id, args.site, args.mapping
    )
    if args.json:
        # msgspec writes a mean that overflowed as null, where json would refuse it.
        content = msgspec.json.encode(frame.to_dict(as_series=False)) + b"\n"
    else:
        write_csv(frame, buffer := io.BytesIO())
        content = buffer.getvalue()
    if args.out:
        write_whole(args.out, content)
    else:
        sys.stdout.buffer.write(content)
    if blank := frame["prediction"].null_count():
        say(f"No prediction for {counted(blank, 'row')} with a missing value.")
    _warn_if_cut_short(model)


def report(args: argparse.Namespace) -> None:
    model = load(args.model)
    path = args.out or args.model.with_suffix(".html")
    refuse_overwriting([args.model, *args.crude], path)
    contrasts, curves = requested(model, args)
    model.report(path, [*contrasts, *curves], [*map(load, args.crude)], args.tables)
    print(printable(str(path)))


def _warn_if_cut_short(result: Result) -> None:
    if not result.converged:
        say(f"This model did not converge. {cut_short(result.fit)}")


def _find(name: str, args: argparse.Namespace) -> Result:
    if args.dir is None or Path(name).exists():
        return load(name)
    with running.connect(args) as connection:
        found = connection.result(name)
    if not isinstance(found, Result):
        raise unsupported(f"Job {name} is not a fit.")
    return found
