"""The entry point `suggest`. Its parts are imported on first use."""

from typing import Any

from basisfit.errors import warn
from basisfit.fitting.compare import Comparison


def suggest(data: Any, y: Any = None, **options: Any) -> Comparison:
    """Try sensible models of y on the other columns, and rank them by their error on held-out rows.

    `.best` is the first, fitted to every row. Among models that tie, that is the simplest. `y` is a column's name
    or an array, and by default the last column. `options` are those of `fit`. The ranking's `notes` say which
    columns were left out, and why.
    """
    from basisfit.fitting.suggest.run import Question

    question = Question.of(data, y, options)
    for message in question.giveaways():
        warn(message)
    return question.answered(question.notes("y="))
