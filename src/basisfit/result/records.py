"""The plain facts that a fit holds."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields
from typing import Any, Literal

from basisfit.core.arrays import Vector
from basisfit.data.batch import Range
from basisfit.noise.families import FAMILIES, Family
from basisfit.noise.families.links import LINKS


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
    amplitudes_stderr: tuple[float, ...] | None = None
    phases_stderr: tuple[float, ...] | None = None
    width: Any = None
    penalty: Any = None
    #: Of a random term's coefficients.
    sd: float | None = None
    rank: int | None = None

    @property
    def amplitude(self) -> float | None:
        """Of the first harmonic."""
        return self.amplitudes[0] if self.amplitudes else None

    @property
    def phase(self) -> float | None:
        """Of the first harmonic, in radians from −π to π."""
        return self.phases[0] if self.phases else None

    @property
    def amplitude_stderr(self) -> float | None:
        return self.amplitudes_stderr[0] if self.amplitudes_stderr else None

    @property
    def phase_stderr(self) -> float | None:
        return self.phases_stderr[0] if self.phases_stderr else None

    def __repr__(self) -> str:
        known = ((each.name, getattr(self, each.name)) for each in fields(self) if each.name != "formula")
        return f"Term({', '.join(f'{name}={value!r}' for name, value in known if value is not None)})"


@dataclass(frozen=True)
class RobustScale:
    """What a robust loss found."""

    loss: str
    scale: float
    #: How many rows are discounted, and how many of those have no weight at all.
    discounted: int
    ignored: int


@dataclass(frozen=True)
class QuantileRecord:
    """A fit of a quantile, by the pinball loss."""

    tau: float
    #: What multiplies twice the loss beside the penalties.
    scale: float
    #: Of the curve, and of the best constant, or of 0 without an intercept.
    loss: float
    null_loss: float


@dataclass(frozen=True)
class Selection:
    """How many columns were kept, and by which method."""

    select: str
    selected: int
    candidates: int


@dataclass(frozen=True)
class NoiseRecord:
    """A noise model that was used."""

    #: As `noise=` takes it, and what follows "the noise is" in the summary.
    text: str
    words: str
    #: An input along which it is nearly all a slow drift, which may as well be a bend that the model lacks.
    drifts_along: str | None = None


@dataclass(frozen=True)
class FamilyRecord:
    """A fit by likelihood, of a curve that a link turns into the mean."""

    name: str
    link: str
    #: The negative binomial's θ.
    parameter: float | None
    #: Of the fit, and of the intercept and any offsets alone.
    deviance: float
    null_deviance: float
    log_likelihood: float

    @property
    def model(self) -> Family:
        return FAMILIES[self.name](LINKS[self.link], self.parameter)

    @property
    def options(self) -> dict[str, Any]:
        return {"family": self.name, "link": self.link} | (
            {"theta": self.parameter} if self.parameter else {}
        )


@dataclass(frozen=True)
class Approximation:
    """A fit that is judged by its largest error."""

    #: An "interpolant", or a curve near a "table" or a "function".
    kind: str
    minimax: bool
    tol: float | None

    @property
    def noiseless(self) -> bool:
        """Least squares on a table takes its residuals for noise, whatever sized it."""
        return self.minimax or self.kind != "table"

    @property
    def options(self) -> dict[str, Any]:
        return ({"loss": "max"} if self.minimax else {}) | ({"tol": self.tol} if self.tol else {})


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
    #: The warnings that fitting gave, and any doubt about the data.
    warnings: tuple[str, ...] = ()
    #: The name of the file that was fitted, without its folder.
    source: str | None = None
    ridge: float | None = None
    robust: RobustScale | None = None
    quantile: QuantileRecord | None = None
    selection: Selection | None = None
    noise: NoiseRecord | None = None
    #: Sigma was a covariance matrix.
    covariance: bool = False
    #: The points that the curve passes through, as they were given.
    through: tuple[Mapping[str, Any], ...] = ()
    approximation: Approximation | None = None
    #: With one, the curve is on the link's scale, and `rss` is Pearson's χ².
    family: FamilyRecord | None = None

    @property
    def noiseless(self) -> bool:
        return self.approximation is not None and self.approximation.noiseless

    @property
    def correlated(self) -> bool:
        """The fit allows for noise that rows share."""
        return self.covariance or (self.noise is not None and not self.noise.text.startswith("varying"))

    @property
    def options(self) -> dict[str, Any]:
        """For users: the keyword options that shaped the fit, with chosen values filled in."""
        options: dict[str, Any] = {} if self.ridge is None else {"ridge": self.ridge}
        options |= self.approximation.options if self.approximation else {}
        options |= self.family.options if self.family else {}
        options |= asdict(self.robust) if self.robust else {}
        options |= {"quantile": self.quantile.tau, "scale": self.quantile.scale} if self.quantile else {}
        options |= {"through": list(self.through)} if self.through else {}
        return options | (asdict(self.selection) if self.selection else {})
