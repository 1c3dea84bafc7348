"""Places between the rows, where a curve must behave although nothing holds it there."""

from collections.abc import Sequence

import numpy as np

from basisfit.data.batch import Batch
from basisfit.data.expression import quoted
from basisfit.data.survey import Survey

#: Shares of a range. They crowd towards its ends, as the swings of a polynomial do.
_GRID = (1 - np.cos(np.pi * (np.arange(96) + 0.5) / 96)) / 2


def between_rows(survey: Survey, keys: Sequence[str]) -> Batch:
    """A grid over the range of each of these inputs. Each place is on the line between the rows on either side."""
    sample, lower, upper, shares = survey.sample, [], [], []
    for key in keys:
        order = np.argsort(x := sample.values[key])
        x = x[order]
        places = np.interp(x[0] + _GRID * (x[-1] - x[0]), x, np.arange(len(x)))
        lower.append(order[places.astype(int)])
        upper.append(order[np.ceil(places).astype(int)])
        shares.append(places % 1)
    below, above, share = sample[np.concatenate(lower)], sample[np.concatenate(upper)], np.concatenate(shares)
    inputs = survey.rows.recipe.numbers
    columns = {name: below.values[quoted(name)] for x in inputs for name in x.columns}
    columns = {name: low + share * (above.values[quoted(name)] - low) for name, low in columns.items()}
    # Computed inputs are worked out afresh, so that they agree. One with a pole in the gap leaves its range.
    values = {x.text: x.evaluate(columns) for x in inputs}
    inside = [(survey.ranges[key][0] <= x) & (x <= survey.ranges[key][1]) for key, x in values.items()]
    return Batch({**below.values, **values}, below.size)[np.flatnonzero(np.all(inside, axis=0))]
