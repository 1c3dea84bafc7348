"""The fitted curve in other languages. Each prints the tree that `present.arithmetic` makes."""

from typing import Any

from basisfit.errors import BasisfitError
from basisfit.present.export.c import C, SingleC
from basisfit.present.export.excel import Excel
from basisfit.present.export.latex import Latex
from basisfit.present.export.procedure import Procedure
from basisfit.present.export.python import Python
from basisfit.present.export.script import JavaScript
from basisfit.result.estimate import Estimate
from basisfit.result.scale import scale_of

LANGUAGES: dict[str, type[Python | C | Excel | Latex | JavaScript]] = {
    "python": Python,
    "c": C,
    "excel": Excel,
    "latex": Latex,
    "javascript": JavaScript,
}


def export(
    estimate: Estimate,
    language: str,
    scale: str | None = None,
    name: str | None = None,
    dtype: Any = "float64",
) -> str:
    if not isinstance(language, str) or language.lower() not in LANGUAGES:
        raise BasisfitError(f"cannot export to {language!r}. The languages are: {', '.join(LANGUAGES)}.")
    printer, shown = LANGUAGES[language.lower()], scale_of(estimate, scale)
    if _is_single(dtype):
        if printer is not C:
            raise BasisfitError(f'dtype="float32" is for C, not {language}. Leave it out.')
        printer = SingleC
    if issubclass(printer, Procedure):
        return printer(estimate, shown, "predict" if name is None else name).source()
    if name is not None:
        raise BasisfitError(f"{language} defines no function, so it takes no name. Leave that out.")
    return printer(estimate, shown).source()


def _is_single(dtype: Any) -> bool:
    name = dtype if isinstance(dtype, str) else getattr(dtype, "__name__", str(dtype))
    if name not in ("float32", "float64"):
        raise BasisfitError(f'dtype must be "float32" or "float64", not {dtype!r}.')
    return name == "float32"
