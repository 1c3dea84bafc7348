"""Refusing a keyword that a function does not have, with the one that was meant."""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any, TypeVar, cast

from basisfit.errors import BasisfitError

Function = TypeVar("Function", bound=Callable[..., Any])

#: What other tools call each of ours.
_ELSEWHERE = {
    "weights": "w sample_weight",
    "sigma": "yerr sy sigma_y absolute_sigma",
    "sigma_x": "xerr sx",
    "ridge": "alpha lam",
    "loss": "robust",
    "start": "p0",
    "model": "formula",
    "k": "df n_knots n_splines",
    "penalty": "sp lam alpha s",
    "degree": "deg order",
    "width": "gamma length_scale bandwidth",
}


def no_option(function: str, name: str, known: Sequence[str]) -> str:
    from difflib import get_close_matches

    near = [ours for ours in known if name in _ELSEWHERE.get(ours, "").split()] or get_close_matches(
        name, known, 1
    )
    suggestion = f" Did you mean {near[0]}=?" if near else ""
    return f"{function} has no option {name}=.{suggestion} Its options are: {', '.join(known) or 'none'}"


def refusing_unknown(function: Function) -> Function:
    """With a refusal in place of Python's TypeError."""
    known = [
        p.name for p in inspect.signature(function).parameters.values() if p.kind is not p.VAR_POSITIONAL
    ]

    @functools.wraps(function)
    def checked(*arguments: Any, **keywords: Any) -> Any:
        for name in keywords:
            if name not in known:
                raise BasisfitError(no_option(function.__name__, name, known) + ".")
        return function(*arguments, **keywords)

    return cast(Function, checked)
