"""offset(x): a column whose coefficient is 1."""

from dataclasses import dataclass

from basisfit.basis.polynomial import Line


@dataclass(frozen=True)
class Offset(Line):
    straight, is_offset = False, True

    def __str__(self) -> str:
        return f"offset({self.inputs[0].arithmetic()})"


def is_offset(name: str) -> bool:
    """Of a term or a coefficient, by the name that a fit keeps."""
    return name.startswith("offset(")
