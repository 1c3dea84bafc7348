"""The curve as arithmetic that keeps every digit, in names that are safe in any code."""

import math
import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from basisfit.basis.protocol import Space
from basisfit.core.arrays import Matrix
from basisfit.core.tree import Array, Form, Named, Node, add, element, summands
from basisfit.data.expression import FUNCTIONS
from basisfit.data.nodes import tree_of
from basisfit.errors import BasisfitError
from basisfit.model.design import INTERCEPT, space_coefficients
from basisfit.present.arithmetic.arguments import arguments
from basisfit.present.arithmetic.forms import contracted, form_of
from basisfit.result.estimate import Estimate

#: Horner's rule is used unless its terms are this many times larger than the polynomial.
MOST_CANCELLATION = 1e4


class StableSum:
    """The curve is `constant` plus the `parts`. With over `most` coefficients it is refused as `too_long`."""

    def __init__(
        self,
        estimate: Estimate,
        reserved: Iterable[str],
        most: int,
        too_long: str,
        most_cancellation: float = MOST_CANCELLATION,
    ) -> None:
        self._most_cancellation = most_cancellation
        self._estimate, self._taken, self._room, self._too_long = estimate, set(reserved), most, too_long
        self.inputs = tuple(
            replace(argument, variable=self._new_name(argument.name, f"x{position}"))
            for position, argument in enumerate(arguments(estimate), start=1)
        )
        self._columns = {(x.name, x.is_text): x for x in self.inputs}
        # Pieces share these, and so their variables.
        self._values: dict[str, Node] = {}
        self._forms: dict[tuple[Space, bool], Form] = {}
        #: A free name for the result.
        self.result = self._new_name("y")
        self.constant = 0.0
        #: Each with the name of the term that it comes from.
        self.parts: list[tuple[str, Node]] = []
        design = estimate.design
        for index, piece in enumerate(design.pieces):
            spaces = [design.spaces[margin] for margin in piece.margins]
            nodes = summands(self._piece(spaces, space_coefficients(design, index, estimate.theta)))
            self.constant += sum(each for each in nodes if isinstance(each, float))
            varying = add(*(each for each in nodes if not isinstance(each, float)))
            if piece.term != INTERCEPT and varying != 0:
                self.parts.append((estimate.term_names[piece.term], varying))

    def _piece(self, spaces: Sequence[Space], values: Matrix) -> Node:
        """Each space in turn has its coefficients converted, along the first axis, which then goes last."""
        forms, allowed = [], self._most_cancellation
        for space in spaces:
            own, form = values.reshape(space.size, -1), self._form(space, plain=True)
            if math.prod(form.shape) * own.shape[1] > self._room:
                raise BasisfitError(self._too_long)
            new = form.convert(own)
            if space.powers() is not None and own.any():
                if (growth := np.abs(new).sum() / np.abs(own).sum()) <= allowed:
                    allowed /= growth
                else:
                    form = self._form(space, plain=False)
                    new = form.convert(own)
            forms.append(form)
            values = new.reshape(-1, own.shape[1]).T
        self._room -= values.size
        if not np.isfinite(values).all():
            raise BasisfitError("a coefficient is too large for a float. Change the units, and fit again.")
        name = self._name("coef", *(key for space in spaces for key in space.inputs))
        array = Array(name, values.reshape([n for form in forms for n in form.shape]))
        return contracted(forms, lambda *place: element(array, place))

    def _form(self, space: Space, plain: bool) -> Form:
        if (space, plain) not in self._forms:
            x, ranges = list(map(self._value, space.inputs)), self._estimate.facts.ranges
            self._forms[space, plain] = form_of(space, x, self._name, ranges, plain)
        return self._forms[space, plain]

    def _value(self, key: str) -> Node:
        """The input of a space, by its key. log(x) gets the variable log_x, and arithmetic gets v."""
        x = self._estimate.recipe.inputs[key]
        if x.operation == "column":
            return self._columns.get((x.name, key != x.text)) or self._columns[x.name, False]
        if key not in self._values:
            name = self._new_name(x.text) if x.operation in FUNCTIONS else self._name("v", key)
            self._values[key] = Named(name, tree_of(x, lambda column: self._columns[column, False]))
        return self._values[key]

    def _name(self, role: str, *keys: str) -> str:
        """A new name for something that belongs to these inputs, such as u_x. A lone input goes unsaid."""
        inputs = self._estimate.recipe.inputs
        owners = dict.fromkeys(
            (self._columns.get((name, False)) or self._columns[name, True]).variable
            for key in keys
            for name in inputs[key].columns
        )
        return self._new_name("_".join([role, *owners]) if len(inputs) > 1 and len(owners) < 4 else role)

    def _new_name(self, wanted: str, otherwise: str = "x") -> str:
        """An identifier that is distinct, plain ASCII and not reserved."""
        plain = unicodedata.normalize("NFKD", wanted).encode("ascii", "ignore").decode()
        stem = "_".join(re.findall("[A-Za-z0-9]+", plain))[:28].rstrip("_") or otherwise
        if stem[0].isdigit():
            stem = f"x{stem}"
        if re.match("(M|FP|HUGE|MATH)_", stem):  # The macros of math.h.
            stem = stem.lower()
        name, number = stem, 1
        while name in self._taken:
            name = f"{stem}_{(number := number + 1)}"
        self._taken.add(name)
        return name
