"""`basisfit fit`."""

import sys
from dataclasses import asdict
from datetime import datetime
from typing import Any

import click

from basisfit.cli import options
from basisfit.cli.command import Command, option, repeatable
from basisfit.cli.output import check_outputs, print_code, print_json, tell
from basisfit.cli.wording import for_command
from basisfit.data.expression import quoted
from basisfit.errors import BasisfitError
from basisfit.fitted import Fit
from basisfit.fitting.fit import fit as fit_model
from basisfit.model.binding import mentioned
from basisfit.model.parser import parse
from basisfit.present.summary import incomplete_note, summary

Text = str | None


FITTING = [
    *options.FITTING,
    option("--response", "COL", "With no model: what to explain, if not the last column."),
    option("--by", "COL", "Fit each group apart."),
    option("--curves", "COLS", "Fit each of these columns: a,b or '*'."),
    option("--ridge", "R", "A ridge penalty, or auto.", default="0"),
    option("--loss", "L", "huber, tukey (robust) or max.", default="squared"),
    option("--tol", "E", "The largest residual allowed.", type=float),
    repeatable("--through", "X,Y", "Pin the curve."),
    option("--select", "S", "forward, to keep few columns."),
    option("--missing", "M", "error, to refuse incomplete rows.", default="drop"),
    option("--device", "D", "cuda, for kernel fits on a GPU.", default="cpu"),
    option("--scheduler", "ADDRESS", "Fit on this Dask cluster."),
]
OUTPUT = [
    option("--plot", "F", "Draw the fit to a PNG, SVG or PDF file."),
    option("--report", "F", "Write an HTML report."),
    option("--save", "F", "Save the fit, for basisfit predict."),
    option("--export", "LANGUAGE", "Print python, c, javascript, excel or latex."),
    options.SCALE,
    option("--name", "NAME", "The exported function's name."),
    option("--dtype", "TYPE", "float32, for C without doubles.", default="float64"),
    options.JSON,
]


@click.command(
    cls=Command,
    sections={"Fitting": FITTING, "Output": OUTPUT, "Reading": options.READING},
    epilog=options.FILE_HELP,
)
@click.argument("file")
@click.argument("model", required=False)
def fit(
    file: str,
    model: Text,
    response: Text,
    by: Text,
    curves: Text,
    scheduler: Text,
    plot: Text,
    report: Text,
    save: Text,
    export: Text,
    scale: Text,
    name: Text,
    dtype: str,
    as_json: bool,
    **given: Any,
) -> None:
    """Fit a model to a table, and print the result.

    MODEL is such as 'y ~ poly(x, 2)'. With none, several are tried.
    """
    check_outputs({"--plot": plot, "--report": report, "--save": save}, file)
    if export is None and (name is not None or dtype != "float64"):
        raise BasisfitError("--name and --dtype describe exported code. Add --export c.")
    if by is not None and (plot or report or save or export):
        raise BasisfitError(
            "--by makes many fits, but --plot, --report, --save and --export take one. For one fit with a curve "
            f"for each group, multiply the model by factor({by})."
        )
    if curves is not None and (model is None or by or plot or report or save or export):
        raise BasisfitError(
            "--curves takes a model, such as 'poly(x, 2)', and prints a table of many fits. "
            "It does not go with --by, --plot, --report, --save or --export."
        )
    if scale is not None and not (plot or export):
        raise BasisfitError("--scale is that of --plot and --export. Add one of those, or leave it out.")
    if response is not None and model is not None:
        raise BasisfitError(
            "--response is for when there is no model. Give it as the model's left side instead."
        )
    # A slip in the model shows before a long read.
    has_response = model is None or parse(model)[0] is not None
    points = [_point(point, given["date_format"]) for point in given["through"]]
    settings = options.keywords(given)
    settings |= {"ridge": _value(given["ridge"]), "through": points or None}
    expected = mentioned([model], given["weights"], given["sigma"], by, response)
    with options.opened(file, given, expected, scheduler) as table:
        if curves is not None and model is not None:
            from basisfit.cli.groups import run_curves

            run_curves(model, table, curves, as_json, **settings)
            return
        if not has_response:
            raise BasisfitError(
                f"the model needs a left side, such as '{quoted(table.names[-1])} ~ {model}'."
            )
        if model is None:
            if by is not None:
                raise BasisfitError("--by needs a model to fit to each group, such as 'y ~ poly(x, 2)'.")
            from basisfit.cli.compare import best_fit

            result = best_fit(table, response, **settings)
        elif by is not None:
            from basisfit.cli.groups import run_groups

            run_groups(model, table, by, as_json, **settings)
            return
        else:
            result = fit_model(model, table, **settings)

    code = None if export is None else result.export(export, name=name, dtype=dtype, scale=scale)
    if save is not None:
        result.save(save)
    if plot is not None:
        result.plot(plot, scale=scale)
    if report is not None:
        from basisfit.present.report import report as write_report

        write_report(result, report, words=for_command)
    if (as_json or code is not None) and result.facts.incomplete:
        tell(incomplete_note(result.facts.incomplete))
    if as_json:
        print_json(_record(result) | ({} if code is None else {"export": code}))
    elif code is not None:
        print_code(code)
    else:
        _print_summary(result, told=table.notes)


def _point(text: str, date_format: Text) -> tuple[float | str | datetime, ...]:
    def place(part: str) -> float | str | datetime:
        try:
            return datetime.strptime(part.strip(), date_format) if date_format else _value(part)
        except ValueError:
            return _value(part)

    *inputs, response = text.split(",")
    return *map(place, inputs), _value(response)


def _value(text: str) -> float | str:
    try:
        return float(text)
    except ValueError:
        return text.strip()


def _print_summary(result: Fit, told: tuple[str, ...]) -> None:
    # In a terminal the warnings are just above. A summary that goes to a file takes them along.
    warned = result.facts.warnings if sys.stdout.isatty() and sys.stderr.isatty() else ()
    print(summary(result, (*told, *warned), for_command))
    if sys.stdout.isatty():
        from basisfit.cli.terminal import text_plot

        if picture := text_plot(result):
            print(f"\n{picture}")


def _record(result: Fit) -> dict[str, Any]:
    """What --json prints."""
    members = ["formula", "n", "names", "coef", "stderr", "pvalues", "family", "link", "quantile"]
    members += ["deviance", "r2", "residual_sd", "loss", "aic", "bic", "edf", "rank"]
    return {name: getattr(result, name) for name in members} | {
        "equation": result.equation(),
        "params": {name: each._asdict() for name, each in result.params.items()},
        "terms": [{k: v for k, v in asdict(term).items() if v is not None} for term in result.terms],
        "checks": [
            {"name": each.name, "ok": each.ok, "message": for_command(each)} for each in result.check()
        ],
        "max_error": result.largest(),
        "rows_left_out": result.facts.incomplete,
        "origins": {name: str(origin) for name, origin in result.recipe.origins.items()},
        "noise": result.noise,
        "method": result.facts.method,
        "options": dict(result.facts.options),
    }
