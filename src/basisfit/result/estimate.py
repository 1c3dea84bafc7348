"""The numbers that a fit found."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from basisfit.core.arrays import Matrix, Vector, row_lengths
from basisfit.core.cached import cached_property
from basisfit.core.lazy import Deferred, Lazy
from basisfit.core.memory import check_memory
from basisfit.core.tails import tail
from basisfit.data.batch import Batch
from basisfit.data.expression import Expression
from basisfit.data.recipe import Recipe
from basisfit.errors import BasisfitError, warn
from basisfit.model.design import Design
from basisfit.model.terms import MOST_COEFFICIENTS
from basisfit.result.marginal import Marginal
from basisfit.result.parameters import NO_PARAMETERS, Parameters
from basisfit.result.posterior import Posterior
from basisfit.result.records import Facts, TermRecord
from basisfit.result.review import Review


def _frozen(array: Vector) -> Vector:
    array.flags.writeable = False
    return array


@dataclass(frozen=True, eq=False, repr=False)
class Estimate:
    """The curve is `design` times `theta`. `coef` is the same curve on the textbook columns."""

    #: The model text with every chosen value filled in.
    formula: str
    coef: Vector
    #: Each term as it was written.
    term_names: tuple[str, ...]
    #: How the fitted rows were read from their table.
    recipe: Recipe
    #: The names of the columns of an array of new rows.
    columns: tuple[str, ...]
    design: Design
    theta: Vector
    facts: Facts
    posterior: Lazy[Posterior]
    records: Lazy[tuple[TermRecord, ...]]
    #: Spelt out on first use, as there may be millions.
    names: Deferred[tuple[str, ...]] = Deferred()  # noqa: RUF009
    #: A bounded sample of the fitted rows, for plots. It is not saved.
    sample: Batch | None = None
    #: What the checks found in those rows, in a fit that was loaded.
    saved_review: Review | None = None
    #: How each input was spread among them, likewise.
    marginals: Mapping[str, Marginal] = field(default_factory=dict)
    #: (value, stderr) by name, for an equation and for terms such as decay.
    params: Parameters = field(default_factory=lambda: NO_PARAMETERS)
    #: NaN if it is not known.
    largest: Lazy[float] = field(default_factory=lambda: Lazy.of(math.nan))
    #: The posterior's, without waiting for its covariance. It is not saved.
    quick_edf: Lazy[float] | None = None

    def __post_init__(self) -> None:
        _frozen(self.coef), _frozen(self.theta)

    @property
    def terms(self) -> tuple[TermRecord, ...]:
        """One record for each term as written, the intercept aside."""
        return self.records()

    @property
    def left_side(self) -> Expression:
        """The response as the model has it: a column, or one that is computed."""
        assert self.recipe.response is not None
        return self.recipe.response

    @property
    def is_equation(self) -> bool:
        """Whether the model is written with = in place of ~."""
        return not self.formula.startswith(f"{self.left_side} ~ ")

    @property
    def noise(self) -> str:
        """The noise model that was used, as `noise=` takes it."""
        return "independent" if self.facts.noise is None else self.facts.noise.text

    @property
    def n(self) -> int:
        """The number of rows fitted."""
        return self.facts.n

    @property
    def rank(self) -> int:
        """How many combinations of the coefficients are determined."""
        if self.facts.approximation and self.facts.approximation.kind == "interpolant":
            return round(self.edf)  # Its patches and its slopes follow from the rows.
        null, levels = self.posterior().null, self.posterior().levels
        return len(self.theta) - null.shape[1] - (0 if levels is None else levels.undetermined)

    @property
    def width(self) -> int:
        """How many numbers it takes to work out the error at one row."""
        return self.design.width if self.design.strands and self.posterior().levels else self.design.size

    @property
    def edf(self) -> float:
        """The effective degrees of freedom: the rank, less what penalties and constraints take."""
        return self.posterior().edf if self.quick_edf is None else self.quick_edf()

    @property
    def family(self) -> str:
        """The distribution of the response, as `family=` takes it."""
        return "gaussian" if self.facts.family is None else self.facts.family.name

    @property
    def link(self) -> str:
        return "identity" if self.facts.family is None else self.facts.family.link

    @property
    def quantile(self) -> float | None:
        """Which quantile of the response the curve is, or None for its mean."""
        return None if self.facts.quantile is None else self.facts.quantile.tau

    @property
    def deviance(self) -> float:
        """As in R. For least squares it is the weighted sum of squared residuals, and for a quantile twice the loss."""
        if self.facts.quantile is not None:
            return 2 * self.facts.quantile.loss
        return self.facts.rss if self.facts.family is None else self.facts.family.deviance

    @property
    def dispersion(self) -> float:
        """What multiplies the family's variance: 1 where that is known, and otherwise estimated."""
        return self.posterior().variance

    @property
    def loss(self) -> float:
        """Half the deviance: for least squares ½‖Φθ − y‖², weighted where there are weights."""
        return self.deviance / 2

    @property
    def r2(self) -> float:
        """The share of the variation that is explained: about the mean, or about 0 without an intercept.

        Under a family it is the share of the deviance, and for a quantile of the loss (Koenker and Machado 1999).
        """
        total = self.facts.tss if self.facts.family is None else self.facts.family.null_deviance
        total = total if self.facts.quantile is None else 2 * self.facts.quantile.null_loss
        return 1 - self.deviance / total if total > 0 else math.nan

    @property
    def adjusted_r2(self) -> float:
        """With each sum of squares taken per degree of freedom."""
        return 1 - residual_variance(1 - self.r2, self.n - self.edf) * (self.n - self.design.has_intercept)

    @property
    def residual_sd(self) -> float:
        """The estimated noise of a row of weight 1. With `sigma` it is √(χ² / dof), and should be near 1."""
        variance = residual_variance(self.facts.rss, self.n - self.edf)
        if math.isnan(variance) or math.isnan(self.posterior().variance) or self.facts.quantile:
            return math.nan
        # A robust fit's scale, from its median residual, is not inflated by the outliers.
        return math.sqrt(variance) if self.facts.robust is None else self.facts.robust.scale

    @property
    def max_error(self) -> float:
        """The largest residual. For `approximate` it is the largest error over the whole domain."""
        if math.isnan(self.largest()):
            warn("this fit did not keep its largest residual. It is abs(fit.residuals(data)).max().")
        return self.largest()

    @property
    def aic(self) -> float:
        return self._misfit + 2 * self._parameters

    @property
    def bic(self) -> float:
        return self._misfit + math.log(self.n) * self._parameters

    @property
    def _parameters(self) -> float:
        if (family := self.facts.family) is not None and family.model.discrete:
            return self.edf + (family.parameter is not None)
        return self.edf + (self.facts.weighting != "sigma")

    @property
    def _misfit(self) -> float:
        """−2 log likelihood, at the noise level that is known or else that maximises it."""
        if (quantile := self.facts.quantile) is not None:  # Of the asymmetric Laplace distribution.
            spread = quantile.loss / self.n / (quantile.tau * (1 - quantile.tau))
            log_costs = self.facts.total_log_weight / (2 if self.facts.weighting == "sigma" else 1)
            return 2 * (self.n * (math.log(spread) + 1) - log_costs) if spread > 0 else -math.inf
        if self.facts.family is not None and self.facts.weighting != "sigma":
            return -2 * self.facts.family.log_likelihood
        if self.facts.weighting == "sigma":
            return self.facts.rss + self.n * math.log(math.tau) - self.facts.total_log_weight
        if self.facts.rss == 0:
            return -math.inf
        return self.n * (math.log(math.tau * self.facts.rss / self.n) + 1) - self.facts.total_log_weight

    @cached_property
    def cov(self) -> Matrix:
        """The covariance of `coef`. For penalised terms it allows for the bias of smoothing."""
        if len(self.coef) > MOST_COEFFICIENTS and self.design.strands:
            raise BasisfitError(
                f"cov is limited to {MOST_COEFFICIENTS:,} coefficients, and this fit has {len(self.coef):,}. Use "
                "stderr, or fit.difference(a, b) for the error of a comparison."
            )
        check_memory(len(self.coef) ** 2, f"the covariance of {len(self.coef):,} coefficients", "Use stderr.")
        posterior = self.posterior()
        with np.errstate(over="ignore", invalid="ignore"):
            found = posterior.coef_root @ posterior.coef_root.T
            if posterior.levels is not None:
                found += posterior.levels.coef_covariance()
            return _frozen(posterior.variance * found)

    @cached_property
    def stderr(self) -> Vector:
        """The standard error of each coefficient."""
        posterior = self.posterior()
        if posterior.levels is None:
            lengths = row_lengths(posterior.coef_root)
        else:
            lengths = np.sqrt(
                np.einsum("ij,ij->i", *[posterior.coef_root] * 2) + posterior.levels.coef_variances()
            )
        return _frozen(math.sqrt(posterior.variance) * lengths)

    @cached_property
    def pvalues(self) -> Vector:
        """Two-sided, of the hypothesis that each coefficient is 0."""
        posterior = self.posterior()
        with np.errstate(all="ignore"):
            squares = (self.coef / self.stderr) ** 2
        if posterior.levels is None:
            return _frozen(
                np.array([tail(each, 1, posterior.coef_dof(j)) for j, each in enumerate(squares.tolist())])
            )
        from scipy.special import stdtr

        return _frozen(2 * stdtr(posterior.coef_dofs, -np.sqrt(squares)))


def residual_variance(rss: float, dof: float) -> float:
    """NaN where the fit leaves no freedom to estimate it."""
    return rss / dof if dof > 1e-6 else math.nan


def response_spread(estimate: Estimate) -> float:
    """The scale against which an error in the curve is small: the range of y, unless that is 0."""
    low, high = estimate.facts.ranges[estimate.left_side.text]
    spread = high - low
    if (family := estimate.facts.family) is not None:
        link = family.model.link
        return 1.0 if link.unitless else float(link(high))
    quantile = None if estimate.recipe.sigma else estimate.facts.quantile
    if (robust := estimate.facts.robust or quantile) is not None:
        # A robust fit ignores outliers, which may be of any size.
        varying = np.abs(estimate.theta[estimate.design.has_intercept :]).sum()
        spread = min(spread, float(2 * varying + 6 * robust.scale))
    return spread or abs(low) or 1.0
