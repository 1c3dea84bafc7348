"""`basisfit compare`, and the choice that `basisfit fit` makes when it is given no model."""

import sys
from collections.abc import Sequence
from typing import Any

import click

from basisfit.cli import options
from basisfit.cli.command import Command, option
from basisfit.cli.output import print_json, tell
from basisfit.data.table import Table
from basisfit.errors import warn
from basisfit.fitted import Fit
from basisfit.fitting.compare import Comparison, ranked
from basisfit.model.binding import mentioned
from basisfit.present.tables import printable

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
        print_json({"models": [row | {"formula": formulas.get(row["model"])} for row in ranking]})
    else:
        print(ranking.text())


def best_fit(table: Table, response: str | None, **fit_options: Any) -> Fit:
    """What `bf.suggest` finds best. Its notes and its ranking go to standard error."""
    from basisfit.fitting.suggest.run import Question

    question = Question.of(table, response, fit_options)
    for note in question.notes("--response"):
        tell(note)
    for message in question.giveaways():
        warn(message)
    ranking = question.answered()
    print(
        f"Models tried for {printable(question.response)}, by held-out error:\n\n{ranking.text()}\n",
        file=sys.stderr,
    )
    return ranking.best
