"""The algebra of terms: a model as written, and the flat formula that it expands to."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NoReturn

from basisfit.basis.polynomial import Line
from basisfit.basis.protocol import Basis
from basisfit.core.cached import cached_property
from basisfit.data.batch import Batch
from basisfit.data.expression import Expression
from basisfit.errors import BasisfitError

MOST_COEFFICIENTS = 10_000
MOST_NESTING = 50

#: A product of bases.
Term = tuple[Basis, ...]


def term_text(term: Term) -> str:
    return ":".join(map(str, term))


@dataclass(frozen=True)
class Formula:
    """response ~ terms, with every product multiplied out."""

    response: Expression | None
    terms: tuple[Term, ...]
    intercept: bool = True

    def __str__(self) -> str:
        return self._text

    @cached_property
    def term_names(self) -> tuple[str, ...]:
        return tuple(map(term_text, self.terms))

    @cached_property
    def _text(self) -> str:
        right = " + ".join(self.term_names) or "1"
        if any(basis.equates for basis in self.bases()):
            return f"{'' if self.response is None else self.response.arithmetic(1) + ' '}= {right}"
        return (
            ("" if self.response is None else f"{self.response} ~ ")
            + right
            + ("" if self.intercept else " - 1")
        )

    def bases(self) -> Iterator[Basis]:
        """Each basis wherever it appears, those of `by=` included."""
        return iter(self._bases)

    @cached_property
    def _bases(self) -> tuple[Basis, ...]:
        pairs = ((basis, basis.companion()) for term in self.terms for basis in term)
        return tuple([each for pair in pairs for each in pair if each is not None])

    @cached_property
    def interpolates(self) -> bool:
        return any(basis.interpolates for basis in self._bases)

    @cached_property
    def columns(self) -> tuple[str, ...]:
        """The input columns, in order of appearance."""
        return tuple(
            dict.fromkeys(
                name for basis in self.bases() for x in (*basis.inputs, *basis.labels()) for name in x.columns
            )
        )

    def has_shapes(self) -> bool:
        return any(basis.shapes() for basis in self.bases())

    @property
    def offsets(self) -> tuple[Term, ...]:
        """They are the last of the terms."""
        return tuple([term for term in self.terms if term[0].is_offset])

    def without_offsets(self) -> "Formula":
        return replace(self, terms=self.terms[: -len(self.offsets)]) if self.offsets else self

    def less_offsets(self, batch: Batch) -> Batch:
        """The rows that the other terms are to fit, for a search that cannot pin a coefficient."""
        known = [batch.values[basis.inputs[0].text] for (basis,) in self.offsets]
        return replace(batch, y=batch.y - sum(known)) if known else batch

    def with_term(self, index: int, *bases: Basis) -> "Formula":
        """With the product of these in that term's place."""
        return replace(self, terms=(*self.terms[:index], bases, *self.terms[index + 1 :]))

    def merged(self, fitted: "Formula", pick: Callable[[Basis, Basis], Basis]) -> "Formula":
        """With each basis replaced by pick(basis, found), where `found` is what became of it in a fit."""
        pairs = zip(self.terms, fitted.terms, strict=True)
        return replace(
            self, terms=tuple(tuple(pick(*each) for each in zip(*pair, strict=True)) for pair in pairs)
        )

    def mapped(self, change: Callable[[Basis], Basis]) -> "Formula":
        """With each basis replaced by change(basis)."""
        terms = tuple([tuple(map(change, term)) for term in self.terms])
        return self if terms == self.terms else replace(self, terms=terms)


@dataclass(frozen=True, repr=False)
class Model:
    """Terms that combine with `+`, `*`, `&` (products alone) and `- 1`.

    It stays a tree, so that a product too large to expand can be counted. `operation` is "basis", "1",
    "0", "+", "*", ":", or "without" for an operand of a sum that is taken away.
    """

    operation: str
    operands: tuple["Model", ...] = ()
    basis: Basis | None = None

    @staticmethod
    def of(value: Any) -> "Model":
        """A model from a basis, a column's name, or 0 or 1 for the intercept."""
        if isinstance(value, Model):
            return value
        if isinstance(value, str):
            value = Line((Expression("text", name=value),))
        if isinstance(value, Basis):
            return Model("basis", basis=value)
        if isinstance(value, int | float) and value in (0, 1):
            return Model(str(int(value)))
        raise BasisfitError(f"{value!r} is not a term. Use model text, or terms such as bf.poly('x', 2).")

    @staticmethod
    def joined(operation: str, operands: Sequence[Any]) -> "Model":
        first, *others = map(Model.of, operands)
        if not others and first.operation != "without":
            return first
        model = Model(operation, (*(first.operands if first.operation == operation else [first]), *others))
        if model.depth > 3 * MOST_NESTING:
            raise BasisfitError(f"the model is nested more than {MOST_NESTING} deep, which is the limit.")
        return model

    @cached_property
    def depth(self) -> int:
        return 1 + max((operand.depth for operand in self.operands), default=0)

    def __add__(self, other: Any) -> "Model":
        return Model.joined("+", [self, other])

    def __radd__(self, other: Any) -> "Model":
        # sum() starts from 0, which must not remove the intercept.
        return self if other == 0 else Model.joined("+", [other, self])

    def __sub__(self, other: Any) -> "Model":
        return self + Model("without", (Model.of(other),))

    def __mul__(self, other: Any) -> "Model":
        return Model.joined("*", [self, other])

    def __rmul__(self, other: Any) -> "Model":
        return Model.joined("*", [other, self])

    def __and__(self, other: Any) -> "Model":
        return Model.joined(":", [self, other])

    def __rand__(self, other: Any) -> "Model":
        return Model.joined(":", [other, self])

    def __repr__(self) -> str:
        if not self.operands:
            return self.operation if self.basis is None else str(self.basis)
        loose = {"+": "", "without": "+", "*": "+", ":": "+*"}[self.operation]
        parts = [f"({operand})" if operand.operation in loose else str(operand) for operand in self.operands]
        if self.operation == "+":
            return parts[0] + "".join(f" {part}" if part[0] == "-" else f" + {part}" for part in parts[1:])
        return (
            f"- {parts[0]}"
            if self.operation == "without"
            else {"*": " * ", ":": ":"}[self.operation].join(parts)
        )

    def leaves(self) -> Iterator[Basis]:
        if self.basis is not None:
            yield self.basis
        for operand in self.operands:
            yield from operand.leaves()

    def substituted(self, sums: Iterator[Sequence[Basis]]) -> "Model":
        """With each of its `leaves` replaced by the next of these sums."""
        if self.basis is not None:
            return Model.joined("+", next(sums))
        return replace(self, operands=tuple([operand.substituted(sums) for operand in self.operands]))

    def count(self) -> int:
        """The least number of coefficients beside the intercept, if no term repeats."""
        if self.basis is not None:
            return max(1, self.basis.count(None))
        counts = [operand.count() for operand in self.operands]
        if self.operation == "*":
            return math.prod(count + 1 for count in counts) - 1
        return {"+": sum(counts), ":": math.prod(counts)}.get(self.operation, 0)

    def expanded(self, response: Expression | None) -> Formula:
        terms, intercept = self._expand()
        if not terms and intercept is False:
            raise BasisfitError("the model has no terms and no intercept. Add a term, or remove the `- 1`.")
        for term in terms.values():
            if len(term) > 1 and any(basis.is_offset for basis in term):
                raise BasisfitError(
                    f"in {term_text(term)}, an offset is multiplied. Add it to the model with +."
                )
        # With offsets last, the fitted coefficients have the places that they would have without them.
        ordered = sorted(terms.values(), key=lambda term: term[0].is_offset)
        return Formula(response, tuple(ordered), intercept is not False)

    def _expand(self) -> tuple[dict[frozenset[Basis], Term], bool | None]:
        """The distinct terms in order, and what is said of the intercept."""
        if self.basis is not None:
            return {frozenset([self.basis]): (self.basis,)}, None
        if self.operation == "+":
            return self._expand_sum()
        if not self.operands:
            return {}, self.operation == "1"
        sides = [operand._expand() for operand in self.operands]
        if any(intercept is not None for _, intercept in sides):
            raise BasisfitError(f"in {self}, a 0 or 1 is multiplied. Write the intercept's `- 1` at the end.")
        terms = sides[0][0]
        for right, _ in sides[1:]:
            if len(right) == 1 and right == terms:
                x = term_text(*right.values())
                raise BasisfitError(
                    f"{x} is multiplied by itself. For its square write I(x^2) or poly(x, 2)."
                )
            found = {} if self.operation == ":" else terms | right
            for left_key, left in terms.items():
                for right_key, factors in right.items():
                    found.setdefault(left_key | right_key, tuple(dict.fromkeys(left + factors)))
            terms = found
        return terms, None

    def _expand_sum(self) -> tuple[dict[frozenset[Basis], Term], bool | None]:
        terms: dict[frozenset[Basis], Term] = {}
        intercept = None
        for operand in self.operands:
            removed = operand.operation == "without"
            found, said = (operand.operands[0] if removed else operand)._expand()
            intercept = intercept if said is None else said != removed
            for key, term in found.items():
                if not removed:
                    while key in terms and len(term) == 1 and (another := term[0].another()):
                        key, term = frozenset([another]), (another,)
                    terms.setdefault(key, term)
                elif terms.pop(key, None) is None:
                    raise BasisfitError(
                        f"`- {term_text(term)}` removes a term that the model does not have. "
                        "To subtract columns, write I(a - b)."
                    )
        return terms, intercept


def refuse_size(count: int, bases: Sequence[Basis]) -> NoReturn:
    """The curse of dimensionality: say how large the model is, and what to write instead."""
    inputs = list(dict.fromkeys(x.text for basis in bases if basis.reads == "number" for x in basis.inputs))
    listed = ", ".join(inputs) if 0 < len(inputs) <= 6 else "."
    degree = max((basis.details().get("degree") or 1 for basis in bases), default=1)
    size = f"{count:,}" if count < 10**40 else f"about 10^{math.log10(count):.0f}"
    if count > 10**6 and count.bit_count() == 1:
        size = f"2^{count.bit_length() - 1} = {size}"
    raise BasisfitError(
        f"the model has {size} coefficients, and the limit is {MOST_COEFFICIENTS:,}. Use an additive model "
        f"(+ in place of *), fewer functions or levels, poly({listed}, {max(degree, 2)}, interactions=2) for "
        f"products of pairs, lowrank({listed}) for a sum of a few products of curves, or kernel({listed}, "
        f'kind="product", degree={degree}), which fits every product without forming them.'
    )
