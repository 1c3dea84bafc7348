"""Checking the options of kernel(...)."""

from collections.abc import Sequence
from dataclasses import replace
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


def checked_shape(
    kernel: Kernel, factors: Sequence[Expression], warp: Any, detail: Any, detail_width: Any
) -> Kernel:
    """With the options that only a kernel of distances takes."""
    if not factors and warp is None and detail is None and detail_width is None:
        return kernel
    if kernel.kind not in (None, *STATIONARY):
        raise BasisfitError(
            f'kind="{kernel.kind}" takes no factor, warp= or detail=. Leave out the kind, or multiply by the factor.'
        )
    if kernel.width is None and not (warp is None and detail is None):
        raise BasisfitError(
            "warp= and detail= go with a width=. Give that too, or leave them out to have all chosen."
        )
    if (detail is None) != (detail_width is None):
        raise BasisfitError("detail= and detail_width= go together. Give both, or neither.")
    if kernel.modes is not None and (factors or detail is not None):
        raise BasisfitError("modes= is for a kernel with no factor and no detail=. Leave it out.")
    if factors and isinstance(kernel.centers, tuple):
        raise BasisfitError(
            'a kernel of a factor takes its centres from the rows. Give centers= a count or "all".'
        )
    if detail is not None:
        detail = options.positive(detail, "detail=")
        listed = detail_width if options.is_list(detail_width) else [detail_width]
        detail_width = tuple(options.positive(each, "detail_width=") for each in listed)
    shares = None if warp is None else _shares(warp)
    return replace(kernel, factors=tuple(factors), warp=shares, detail=detail, detail_width=detail_width)


def _shares(warp: Any) -> tuple[tuple[float, float], ...]:
    def is_pair(pair: Any) -> bool:
        numbers = options.is_list(pair) and len(pair) == 2 and all(map(options.is_number, pair))
        return numbers and min(pair) >= 0 and sum(pair) <= 1 + 1e-9

    if not options.is_list(warp) or not all(map(is_pair, warp)):
        raise BasisfitError(
            "warp= takes a pair for each input, as in [[0.5, 0.2], [0, 0]]: the shares of its rank and of its "
            f"logarithm, which add up to 1 at most. It cannot be {options.spelled(warp)}."
        )
    return tuple((float(rank), float(log)) for rank, log in warp)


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
