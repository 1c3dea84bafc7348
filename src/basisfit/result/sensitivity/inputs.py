"""The columns that a curve reads, each with the values that it is drawn from."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np

from basisfit.basis.structure import Indicators
from basisfit.core.arrays import Indices, Vector
from basisfit.core.cached import cached_property
from basisfit.core.record import record
from basisfit.data.batch import Batch
from basisfit.data.columns import Labels, number_labels
from basisfit.data.expression import quoted
from basisfit.result.curve import rows_at
from basisfit.result.estimate import Estimate
from basisfit.result.marginal import Marginal

#: An input's values are put in the first number of bins, or in the second if they have a cycle or many functions.
BINS, MANY_FUNCTIONS = (32, 512), 40


def sources(estimate: Estimate) -> dict[str, tuple[str, ...]]:
    """For each input of a space, by key, what is drawn for it: its columns, or a factor itself."""
    known, factors = estimate.recipe.inputs, estimate.design.factors()
    keys = dict.fromkeys(key for space in estimate.design.spaces for key in space.inputs)
    columns = {key: tuple(map(quoted, known[key].columns)) for key in keys}
    numbers = {name for key in keys if key not in factors for name in columns[key]}
    return {key: own if numbers.issuperset(own) else (key,) for key, own in columns.items()}


def fitted_marginals(estimate: Estimate) -> Mapping[str, Marginal]:
    return estimate.marginals if estimate.sample is None else marginals_of(estimate, estimate.sample)


def marginals_of(estimate: Estimate, rows: Batch) -> dict[str, Marginal]:
    drawn, factors, functions = sources(estimate), estimate.design.factors(), Counter[str]()
    for space in estimate.design.spaces:
        for name in (name for key in space.inputs for name in drawn[key]):
            functions[name] += MANY_FUNCTIONS if space.cycle() else space.size // len(space.inputs) ** 2
    # A column that is also read as a factor can take only the values that it had.
    labelled = {name for key in factors for name in drawn[key]}
    return {
        name: Marginal.counted(
            factors[name].codes(rows.values[name]) if name in factors else rows.values[name]
        )
        if name in labelled
        else Marginal.of(rows.values[name], BINS[count >= MANY_FUNCTIONS])
        for name, count in functions.items()
    }


@record
class Inputs:
    estimate: Estimate
    marginals: Mapping[str, Marginal]

    @cached_property
    def shares(self) -> list[Vector]:
        return [each.shares for each in self.marginals.values()]

    @cached_property
    def positions(self) -> dict[str, list[int]]:
        """For each input of a space, those among these that it is made of."""
        order = {name: j for j, name in enumerate(self.marginals)}
        return {key: [order[name] for name in names] for key, names in sources(self.estimate).items()}

    @property
    def names(self) -> list[str]:
        known, columns = self.estimate.recipe.inputs, self.estimate.recipe.numeric
        return [columns.get(name) or known[name].name or known[name].arithmetic() for name in self.marginals]

    def rows(self, chosen: Mapping[int, Indices]) -> Batch:
        """With these values of some of the inputs, and all that can be computed from them."""
        recipe, factors, names = self.estimate.recipe, self._factors, list(self.marginals)
        given: dict[str, Any] = {names[j]: self.marginals[names[j]].values[at] for j, at in chosen.items()}
        for key, factor in factors.items():
            if key in given:  # A level that a random term has not seen has the position −1.
                given[key] = Labels(
                    given[key].astype(np.intp) % (len(factor.levels) + 1), (*factor.levels, "")
                )
            elif chosen.keys() >= set(self.positions[key]):
                x = recipe.inputs[key]
                given[key] = number_labels(x.evaluate({name: given[quoted(name)] for name in x.columns}))
        return rows_at(recipe, given)

    def along(self, position: int) -> Batch:
        """Each value of one input."""
        return self.rows({position: np.arange(len(self.shares[position]))})

    @cached_property
    def _factors(self) -> dict[str, Indicators]:
        return self.estimate.design.factors()
