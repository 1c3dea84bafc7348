"""The fitted curve in other languages.

`curve` and `margins` turn a fit into one `tree` of arithmetic, and each language only prints that.
"""

from basisfit.errors import BasisfitError
from basisfit.present.export.arguments import Argument, arguments
from basisfit.present.export.c import C
from basisfit.present.export.excel import Excel
from basisfit.present.export.latex import Latex
from basisfit.present.export.python import Python
from basisfit.present.export.script import JavaScript
from basisfit.result.estimate import Estimate

__all__ = ["Argument", "arguments", "export", "javascript"]

LANGUAGES: dict[str, type[Python | C | Excel | Latex | JavaScript]] = {
    "python": Python,
    "c": C,
    "excel": Excel,
    "latex": Latex,
    "javascript": JavaScript,
}


def export(estimate: Estimate, language: str) -> str:
    if not isinstance(language, str) or language.lower() not in LANGUAGES:
        raise BasisfitError(f"cannot export to {language!r}. The languages are: {', '.join(LANGUAGES)}.")
    return LANGUAGES[language.lower()](estimate).source()


def javascript(estimate: Estimate) -> str:
    """`function predict(…)` of the `arguments`, safe inside a script element.

    A label is its level's text, and a date is ISO text, a Date or a number of days. An unknown level gives NaN.
    A custom basis, or a fit too large for source, is refused.
    """
    return JavaScript(estimate).source()
