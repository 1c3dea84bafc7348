"""`basisfit compare`, and the choice that `basisfit fit` makes when it is given no model."""

import math
import sys
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import click

from basisfit.cli import options
from basisfit.cli.command import Command, option
from basisfit.data.table import Table, distinct_names
from basisfit.errors import warn
from basisfit.fitted import Fit
from basisfit.fitting.compare import Comparison, ranked
from basisfit.fitting.fit import fit
from basisfit.fitting.suggest import repeats_enough, suggest
from basisfit.model.binding import mentioned
from basisfit.present.tables import printable

LONGEST_LABEL = 56
#: A model that gives a warning must cut the error of the best that gives none to this share.
FAR_BETTER = 0.8

CV = option("--cv", "FOLDS", "A number of folds, or forward to predict later rows from earlier ones.")


@click.command(
    cls=Command,
    sections={"Fitting": [*options.FITTING, CV], "Output": [options.JSON], "Reading": options.READING},
    epilog=options.FILE_HELP,
)
@click.argument("file")
@click.argument("models", metavar="MODEL...", nargs=-1, required=True)
def compare(file: str, models: Sequence[str], cv: str | None, as_json: bool, **given: Any) -> None:
    """Rank models by their error on held-out rows.

    Each MODEL has the same left side, and is fitted to the same rows.
    """
    folds = int(cv) if cv and cv.isdecimal() else cv
    with options.opened(file, given, mentioned(models, given["weights"], given["sigma"])) as table:
        ranking = Comparison(ranked(list(models), table, cv=folds, **options.keywords(given)))
    if as_json:
        formulas = {name: fit.formula for name, fit in ranking.fits.items()}
        options.print_json({"models": [row | {"formula": formulas.get(row["model"])} for row in ranking]})
    else:
        print(ranking.text())


def best_fit(table: Table, **fit_options: Any) -> Fit:
    """Try sensible models for the last column, show their ranking on standard error, and fit the best."""
    reserved = [table.find(name) for key in ("weights", "sigma") if (name := fit_options.get(key))]
    response, sides, unused = suggest(table, reserved)
    for name, reason in unused.items():
        options.tell(f"left out {name}, which {reason}")
    labels = [side if len(side) <= LONGEST_LABEL else side[: LONGEST_LABEL - 1] + "…" for side in sides]
    models = {
        label: f"{response} ~ {side}" for label, side in zip(distinct_names(labels)[0], sides, strict=True)
    }
    entries = ranked(models, table, **fit_options)
    # A model that failed or is in doubt was our own idea, so the user hears of it only if it is far better.
    plausible = [entry for entry in entries if entry.fit and repeats_enough(entry.fit)]
    to_beat = FAR_BETTER * min((entry.loo for entry in plausible if not entry.warnings), default=math.inf)
    sound = [entry for entry in plausible if not entry.warnings or entry.loo < to_beat]
    shown = sound or [entry for entry in entries if entry.fit is not None]
    heading = f"Models tried for {printable(response)}, by held-out error:"
    ranking = Comparison([replace(entry, warnings=[]) for entry in shown])
    print(f"{heading}\n\n{ranking.text()}\n", file=sys.stderr)
    if ranking.best.facts.incomplete:  # It may be able to use rows that the others could not.
        return fit(models[shown[0].name], table, **fit_options)
    for message in shown[0].warnings:
        warn(message)
    return ranking.best
