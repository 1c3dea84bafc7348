"""The fitted curve in one line."""

import math

from basisfit.data.expression import Expression, number_text
from basisfit.present.summands import Factor, Level, Power, Summand, Wave, written_out
from basisfit.result.estimate import Estimate

MOST_SUMMANDS = 20
MOST_PLACEHOLDERS = 8
#: Rounding one number may move the curve by this share of its spread.
TOLERANCE = 5e-7


def equation(estimate: Estimate) -> str:
    """Parts with no short and faithful form, such as splines, appear as f(x)."""
    summands, hidden = written_out(estimate, TOLERANCE, MOST_SUMMANDS)
    parts = [_summand_text(summand) for summand in summands] + _placeholders(estimate, hidden)
    response = estimate.recipe.response
    text = f"{'y' if response is None else response.arithmetic()} = {signed_sum(parts)}"
    for name, origin in estimate.recipe.origins.items():
        text += f", with {Expression.column(name)} in days since {origin}"
    return one_line(text)


def signed_sum(parts: list[str]) -> str:
    """a + b - c, from parts that may start with a minus."""
    first, *others = parts or ["0"]
    return first + "".join(f" - {part[1:]}" if part[0] == "-" else f" + {part}" for part in others)


def one_line(text: str) -> str:
    """With line breaks and other control characters, which a name may hold, as spaces."""
    return text if text.isprintable() else "".join(c if c.isprintable() else " " for c in text)


def _summand_text(summand: Summand) -> str:
    coefficient, factors = summand
    product = " ".join(map(_factor_text, factors))
    if factors and abs(coefficient) == 1:
        return product if coefficient > 0 else f"-{product}"
    return f"{number_text(coefficient)} {product}".rstrip()


def _factor_text(factor: Factor) -> str:
    if isinstance(factor, Power):
        x, centre, power = factor
        if centre:
            base = f"({signed_sum([x.arithmetic(), number_text(-centre)])})"
        else:
            base = x.arithmetic(4 if power == 1 else 5)
        return base if power == 1 else f"{base}^{power}"
    if isinstance(factor, Wave):
        function, harmonic, x, period = factor
        if period != math.tau:
            return f"{function}({2 * harmonic}π {x.arithmetic(4)}/{number_text(period)})"
        return f"{function}({x.arithmetic() if harmonic == 1 else f'{harmonic} {x.arithmetic(4)}'})"
    if isinstance(factor, Level):
        return f"{factor.x.arithmetic(5)}[{factor.level}]"
    return f"[{factor}]" if not factor.isidentifier() else factor


def _placeholders(estimate: Estimate, hidden: list[int]) -> list[str]:
    """One function for each set of columns that the hidden pieces read."""
    design, inputs = estimate.design, estimate.recipe.inputs
    groups: dict[frozenset[str], list[str]] = {}
    for index in hidden:
        keys = [key for margin in design.pieces[index].margins for key in design.spaces[margin].inputs]
        names = list(dict.fromkeys(name for key in keys for name in inputs[key].columns))
        groups.setdefault(frozenset(names), names)
    lists = list(groups.values())
    if len(lists) > MOST_PLACEHOLDERS:
        lists = [list(dict.fromkeys(name for names in lists for name in names))]
    texts = []
    for number, names in enumerate(lists, start=1):
        shown = [Expression.column(name).text for name in names]
        shown = shown if len(shown) <= 8 else [*shown[:3], "…", shown[-1]]
        texts.append(f"f{number if len(lists) > 1 else ''}({', '.join(shown)})")
    return texts
