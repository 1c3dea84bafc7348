"""The plain facts that a fit holds."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any, Literal

from basisfit.core.arrays import Matrix, Vector
from basisfit.data.batch import Range
from basisfit.result.kernel_gaps import Gap


@dataclass(frozen=True, repr=False)
class TermRecord:
    """One term of a fit. What the term does not have is None; a product has a tuple, one for each margin."""

    name: str
    #: The term as in `formula`, with every chosen value filled in.
    formula: str
    edf: float
    pvalue: float
    degree: Any = None
    harmonics: Any = None
    #: In the units of the input, or in days for dates.
    period: Any = None
    period_stderr: Any = None
    #: Harmonic k is amplitudes[k − 1] · cos(2πk x / period − phases[k − 1]).
    amplitudes: tuple[float, ...] | None = None
    phases: tuple[float, ...] | None = None
    width: Any = None
    penalty: Any = None

    @property
    def amplitude(self) -> float | None:
        """Of the first harmonic."""
        return self.amplitudes[0] if self.amplitudes else None

    @property
    def phase(self) -> float | None:
        """Of the first harmonic, in radians from −π to π."""
        return self.phases[0] if self.phases else None

    def __repr__(self) -> str:
        known = ((each.name, getattr(self, each.name)) for each in fields(self) if each.name != "formula")
        return f"Term({', '.join(f'{name}={value!r}' for name, value in known if value is not None)})"


@dataclass(frozen=True, eq=False)
class Facts:
    """What the fit knows of its rows and how it was made."""

    n: int
    #: Rows left out for lack of a value.
    incomplete: int
    #: Weighted sums of squares: of the residuals, and of y about its mean, or about 0 without an intercept.
    rss: float
    tss: float
    total_log_weight: float
    #: "sigma" means that the noise level is known.
    weighting: Literal["none", "weights", "sigma"]
    #: The weight that every row had, or None if they differed.
    common_weight: float | None
    #: Of each numeric input and the response, by key.
    ranges: Mapping[str, Range]
    #: The weighted mean of each inner column.
    means: Vector
    method: str
    #: Φ lacks full rank.
    deficient: bool = False
    #: Sentences for the summary.
    notes: tuple[str, ...] = ()
    #: The keyword options that shaped the fit, with chosen values filled in.
    options: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class Drift:
    """A period that is longer by a small share s moves the curve by −s (x − pivot) Φ slopes."""

    #: The key of x in a batch.
    key: str
    pivot: float
    slopes: Vector
    #: The row that s would have in `Uncertainty.root`.
    root: Vector


@dataclass(frozen=True, eq=False)
class Uncertainty:
    """With a noise level of 1, θ has the covariance root rootᵀ and `coef` has coef_root coef_rootᵀ."""

    root: Matrix
    #: Its rows are NaN for coefficients that the data do not determine.
    coef_root: Matrix
    #: The directions of θ that the data do not determine, as columns of length 1.
    null: Matrix
    edf: float
    #: The noise variance of a row of weight 1, and its degrees of freedom: infinite if it is known.
    variance: float
    dof: float
    #: One for each period that was searched for.
    drifts: tuple[Drift, ...] = ()
    #: One for each kernel on centres that is a term of its own.
    gaps: tuple[Gap, ...] = ()
