"""Checking the options of kernel(...)."""

from typing import Any

import numpy as np

from basisfit.basis import options
from basisfit.basis.kernel import MOST_CENTRES, Centres, Kernel
from basisfit.basis.kernel.function import KINDS, STATIONARY
from basisfit.basis.kernel.waves import REACH
from basisfit.data.expression import Expression
from basisfit.errors import BasisfitError

USUAL_DEGREE, MOST_DEGREE = 2, 100


def checked_kernel(
    inputs: tuple[Expression, ...], kind: Any, degree: Any, width: Any, penalty: Any, centers: Any, modes: Any
) -> Kernel:
    if kind is not None and not (isinstance(kind, str) and kind in KINDS):
        raise BasisfitError(f"kind= takes one of {options.spelled(KINDS)}, not {options.spelled(kind)}.")
    if kind is None and (width is not None or modes is not None):
        kind = "gaussian"
    algebraic = kind is not None and kind not in STATIONARY
    if algebraic:
        degree = options.whole_number(USUAL_DEGREE if degree is None else degree, "degree=", 1, MOST_DEGREE)
    elif degree is not None:
        raise BasisfitError('degree= belongs to kind="polynomial" or kind="product". Give one of those.')
    if options.is_list(width):
        width = tuple(options.positive(each, "width=") for each in width)
        width = width[0] if len(width) == 1 else width
    elif width is not None:
        width = options.positive(width, "width=")
    if penalty is not None:
        penalty = options.positive(penalty, "penalty=", or_zero=True)
    if modes is not None:
        listed = modes if options.is_list(modes) else [modes]
        modes = tuple(options.whole_number(each, "modes=", 1, 10_000) for each in listed)
        if centers is not None or kind not in REACH or len(modes) > 3 or penalty == 0:
            raise BasisfitError(
                f"modes= is for 1 to 3 inputs and the kinds {options.spelled(tuple(REACH))}, with a penalty "
                "above 0 and no centers=."
            )
    raw = algebraic and penalty is not None and width is None
    return Kernel(inputs, kind, degree, width, penalty, _centres(centers), modes, raw)


def _centres(given: Any) -> Centres:
    if given is None or (isinstance(given, str) and given == "all"):
        return given
    if options.is_number(given):
        return options.whole_number(given, "a count of centers=", 1, MOST_CENTRES)
    try:
        array = np.asarray(given).astype(float, casting="same_kind")
    except (TypeError, ValueError):
        array = np.empty(0)
    if (
        array.ndim not in (1, 2)
        or not array.size
        or len(array) > MOST_CENTRES
        or not np.isfinite(array).all()
    ):
        raise BasisfitError(
            f'centers= takes a count, "all", or finite numbers with one row for each of up to {MOST_CENTRES:,} '
            "centres, as in [[0, 1], [2, 3]]."
        )
    return tuple(map(tuple, array.reshape(len(array), -1).tolist()))
