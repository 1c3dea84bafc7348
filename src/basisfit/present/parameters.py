"""The parameters in a summary."""

import numpy as np

from basisfit.basis.parametric.template import without_level
from basisfit.core.tails import two_sided
from basisfit.data.table import listed
from basisfit.present.tables import Listing, estimate_cells
from basisfit.present.view import LEVEL
from basisfit.result.estimate import Estimate
from basisfit.result.parameters import Parameters

#: A profile interval is shown if an end is this share of its half-width from value ± t · stderr.
MISLEADING = 0.2
STRONG = 0.95
MOST_PAIRS = 6


def parameter_table(params: Parameters, most: int) -> Listing:
    rows, reach = [], two_sided(LEVEL, params.dof)
    for name, (value, error) in list(params.items())[:most]:
        ends, mark = [], ""
        if (half := reach * error) > 1e-13 * abs(value):
            ends, profiled = [value - half, value + half], params.interval(name, LEVEL)
            if np.abs(np.subtract(ends, profiled)).max() > MISLEADING * half:
                ends, mark = list(profiled), "profile"
        rows.append((name, *estimate_cells(value, error, ends), mark))
    header = "parameter", "value", "std error", f"{LEVEL:.0%} interval", ""
    return Listing.first_of(len(params), header, rows, (0, 4))


def parameter_remarks(estimate: Estimate) -> list[str]:
    params = estimate.params
    if not params:
        return []
    lines = []
    if estimate.is_equation:
        inputs = dict.fromkeys(name for x in estimate.recipe.inputs.values() for name in x.columns)
        names = dict.fromkeys(map(without_level, params))
        lines.append(f"Inputs: {listed(list(inputs))}. Parameters: {listed(list(names))}.")
    sizes = np.triu(np.nan_to_num(np.abs(params.correlation)), 1)
    pairs = sorted(np.argwhere(sizes > STRONG).tolist(), key=lambda pair: -sizes[tuple(pair)])
    if pairs:
        shown = [
            f"{params.names[i]} and {params.names[j]} ({params.correlation[i, j]:.4g})"
            for i, j in pairs[:MOST_PAIRS]
        ]
        more = f", and {len(pairs) - MOST_PAIRS} more pairs" * (len(pairs) > MOST_PAIRS)
        lines.append(
            f"Strongly correlated, so that each can stand in for the other: {', '.join(shown)}{more}."
        )
    return lines
