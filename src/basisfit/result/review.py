"""What the checks of a fit found."""

from dataclasses import dataclass

#: A check raises a doubt on about this share of fits that have nothing wrong.
FALSE_ALARMS = 0.01
#: How the warning starts that stands in for the check of sigma.
CHI_SQUARE_WARNING = "χ² is"


@dataclass(frozen=True)
class Finding:
    name: str
    #: False for a doubt.
    ok: bool
    message: str
    #: False if the check could not be made. That is no doubt.
    checked: bool = True
    #: The values of the rows at fault. They are apart from the message since a saved fit holds no rows.
    rows: str = ""

    @staticmethod
    def unchecked(name: str, reason: str) -> "Finding":
        return Finding(name, True, f"Not checked: {reason}", checked=False)

    def __str__(self) -> str:
        return f"{self.message} See {self.rows}." if self.rows else self.message


@dataclass(frozen=True)
class LackOfFit:
    """The F test of the curve's misfit against the scatter of rows that have the same inputs."""

    ratio: float
    dof: float
    replicate_dof: float
    pvalue: float


@dataclass(frozen=True)
class Review:
    #: The doubts come first.
    findings: tuple[Finding, ...]
    #: With its sign, among this many rows.
    largest_residual: float
    rows: int
    lack_of_fit: LackOfFit | None = None
