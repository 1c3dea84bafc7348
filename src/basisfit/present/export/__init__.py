"""The fitted curve in other languages. Each prints the tree that `present.arithmetic` makes."""

from basisfit.errors import BasisfitError
from basisfit.present.arithmetic.arguments import arguments
from basisfit.present.export.c import C
from basisfit.present.export.excel import Excel
from basisfit.present.export.latex import Latex
from basisfit.present.export.python import Python
from basisfit.present.export.script import JavaScript
from basisfit.result.estimate import Estimate
from basisfit.result.scale import scale_of

__all__ = ["arguments", "export"]

LANGUAGES: dict[str, type[Python | C | Excel | Latex | JavaScript]] = {
    "python": Python,
    "c": C,
    "excel": Excel,
    "latex": Latex,
    "javascript": JavaScript,
}


def export(estimate: Estimate, language: str, scale: str | None = None) -> str:
    if not isinstance(language, str) or language.lower() not in LANGUAGES:
        raise BasisfitError(f"cannot export to {language!r}. The languages are: {', '.join(LANGUAGES)}.")
    return LANGUAGES[language.lower()](estimate, scale_of(estimate, scale)).source()
