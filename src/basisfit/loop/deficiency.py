"""Where Φ lacks full rank: the minimum-norm coefficients, which of them are determined, and why."""

import numpy as np

from basisfit.core.arrays import Matrix, Vector
from basisfit.core.double import Double
from basisfit.data.survey import Survey
from basisfit.loop.solved import Solved
from basisfit.model.design import INTERCEPT
from basisfit.model.learning import Learned
from basisfit.model.terms import Formula, term_text


def minimum_norm(learned: Learned, theta: Double, null: Matrix) -> tuple[Double, Vector]:
    """The θ of least ‖coef‖ among all that fit equally well, and which coefficients they share."""
    textbook = learned.textbook
    null = np.where(np.abs(null) > 1e-13, null, 0)
    moves = textbook(Double.of(null)).high
    if not np.isfinite(moves).all():
        return theta, np.zeros(len(theta), bool)
    used = np.flatnonzero(null.any(axis=1))
    reach = np.abs(textbook((np.arange(len(theta))[:, None] == used).astype(float)))
    tolerance = max(1e-8, 10 * learned.design.rounding())
    determined = (
        np.abs(moves) <= tolerance * (reach @ np.abs(null[used])) + 1e-12 * reach.max(axis=1, keepdims=True)
    ).all(axis=1)
    moves[determined] = 0
    norms = np.abs(moves).max(axis=0, initial=1e-300)
    inverse = np.linalg.pinv(moves / norms, rcond=1e-15) / norms[:, None]
    for _ in range(2):
        theta = theta - null @ (inverse @ textbook(theta).high)
    return theta, determined


def explain(written: Formula, solved: Solved, survey: Survey) -> str:
    """The warning, naming the likeliest cause."""
    learned, null, design = solved.learned, solved.solution.null, solved.learned.design
    involved = np.abs(null).max(axis=1) > 1e-6
    terms = list(dict.fromkeys(p.term for p, span in design.placed() if involved[span].any()))
    ending = "this is the minimum-norm fit"
    for index in terms:
        for basis in () if index == INTERCEPT else learned.formula.terms[index]:
            if basis.reads != "number" or len(basis.inputs) > 1:
                continue
            name, (x,) = term_text(written.terms[index]), basis.inputs
            distinct = len(survey.distinct(x.text))
            if distinct == 1:
                return f"{x} is the same in every row, so the data do not determine {name}; {ending}. Leave it out."
            if distinct <= basis.count(survey) and not solved.is_smooth(index):
                polynomial = design.spaces[learned.margin(basis)].powers() is not None
                smaller = f"degree {distinct - 1} at most" if polynomial else "fewer functions"
                return (
                    f"{distinct} distinct values of {x} do not determine {name}; {ending}. "
                    f"Use {smaller}, or add values of {x}."
                )
    plain = sum(piece.size for piece in design.pieces if not solved.is_smooth(piece.term))
    if survey.n < plain:
        return f"{survey.n:,} rows do not determine {plain:,} coefficients; {ending}. Use a smaller model."
    empty = [learned.textbook.names[j] for j in np.flatnonzero((np.abs(null) > 1 - 1e-9).any(axis=1))]
    if len(empty) == null.shape[1] and all(
        basis.details().get("degree") in (None, 1) for basis in written.bases()
    ):
        verb = "is" if len(empty) == 1 else "are"
        return f"{_listed(empty)} {verb} zero on every row, and so not determined; {ending}. Use a smaller model."
    names = ["the intercept" if index == INTERCEPT else term_text(written.terms[index]) for index in terms]
    return (
        f"the columns of {_listed(names)} are collinear on these rows (rank {design.size - null.shape[1]} of "
        f"{design.size}); {ending}. Remove a term, use fewer functions, or add rows that tell them apart."
    )


def _listed(names: list[str]) -> str:
    shown = names if len(names) <= 6 else [*names[:5], f"{len(names) - 5} more"]
    return " and ".join(filter(None, [", ".join(shown[:-1]), shown[-1]]))
