"""What is to be fitted."""

import math
from dataclasses import dataclass, replace
from typing import Any

from basisfit.core.arrays import Vector
from basisfit.core.record import record
from basisfit.data.batch import Range
from basisfit.data.covariance import Covariance
from basisfit.data.rows import Rows
from basisfit.data.survey import Survey
from basisfit.loop.through import Points
from basisfit.model.terms import Formula
from basisfit.noise.families import Family
from basisfit.noise.loss import LOSSES, Loss
from basisfit.noise.model import INDEPENDENT, Noise, NoiseRequest


@dataclass(frozen=True)
class Options:
    """How to fit, as `fit` documents. A `ridge` of None is to be chosen."""

    ridge: float | None = 0.0
    loss: Loss = LOSSES["squared"]
    through: Any = None
    select: str | None = None
    #: Or "cuda:N" for the GPU that was current when the fit began.
    device: str = "cpu"
    tol: float | None = None
    #: By name. `Job.family` is what they come to for a response.
    family: str | None = None
    link: str | None = None
    quantile: float | None = None


@record
class Rounds:
    """What a family or a quantile, which is fitted in rounds on working rows, needs the loop to know."""

    #: Whether those rows' weights are true inverse variances. None leaves that to `sigma`.
    known_scale: bool | None = None
    #: Their residuals are skewed, as in a share of a mean.
    skewed: bool = False
    #: They come from no fit yet, so no sharp features are sought in them.
    starting: bool = False
    #: Where they are of 0 and 1, each stands for as many observations as its weight: their number in all.
    trials: int | None = None
    #: From an earlier round: the candidates that selection kept, and a guess at the weights of the penalties.
    selected: tuple[int, ...] | None = None
    guess: Vector | None = None
    #: Perfect separation ends the rounds, and is not refused.
    may_separate: bool = False


@record
class Job:
    """A formula as written, with its surveyed rows and options."""

    formula: Formula
    survey: Survey
    options: Options
    #: The names of the columns of an array of new rows.
    columns: tuple[str, ...]
    #: The noise model that was asked for, and the one that choices are made under once it is found.
    asked: NoiseRequest = INDEPENDENT
    noise: Noise | None = None
    points: Points | None = None
    #: The formula's shapes are imposed. They are not while sizes are chosen, as no size fits what they forbid.
    shaped: bool = True
    #: The name of the file that the rows are from.
    source: str | None = None
    #: The rows are samples of a function.
    of_function: bool = False
    #: None is least squares, as it is on a family's own working rows.
    family: Family | None = None
    rounds: Rounds = Rounds()
    #: A fit of more coefficients than this is only a trial, and need not settle closely or be refined.
    rough_beyond: float = math.inf
    #: The normal equations failed for a model much like this one.
    needs_qr: bool = False

    @property
    def rows(self) -> Rows:
        return self.survey.rows

    @property
    def observations(self) -> int:
        """What the sum of squares is to be held against."""
        return self.rounds.trials or self.survey.n

    @property
    def level_is_known(self) -> bool:
        """How the noise's size varies is stated, or follows from the mean, as for rows of 0 and 1."""
        return self.rows.recipe.level_is_stated or self.rounds.trials is not None

    @property
    def loss(self) -> Loss:
        return self.options.loss

    @property
    def known_scale(self) -> bool:
        """The weights are true inverse variances."""
        known = self.rounds.known_scale
        return self.survey.rows.recipe.sigma if known is None else known

    @property
    def covariance(self) -> Covariance | None:
        """Of y, if sigma was a matrix."""
        return self.survey.rows.recipe.covariance

    @property
    def response_range(self) -> Range:
        return self.survey.ranges[str(self.formula.response)]

    @property
    def interpolates(self) -> bool:
        return self.formula.interpolates

    @property
    def noiseless(self) -> bool:
        """The residuals are errors of approximation, which say nothing of any uncertainty."""
        return self.of_function or self.loss.minimax or self.interpolates

    def with_options(self, **changes: Any) -> "Job":
        return replace(self, options=replace(self.options, **changes))

    def with_rounds(self, **changes: Any) -> "Job":
        return replace(self, rounds=replace(self.rounds, **changes))

    def plain(self) -> "Job":
        """Least squares on the same rows, with no ridge and no constraint."""
        return replace(self, options=Options(), points=None, shaped=False)
