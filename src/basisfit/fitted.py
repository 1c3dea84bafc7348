"""The fit that users hold. Each method hands over to the module that does the work, imported on first use."""

from collections.abc import Sequence
from typing import Any

from basisfit.core.arrays import Vector
from basisfit.core.files import FilePath
from basisfit.result import prediction
from basisfit.result.curve import Curve
from basisfit.result.estimate import Estimate


class Fit(Estimate):
    """A fitted model. It is immutable, and holds no reference to the data.

    `new` is any table, matched by column name, or an array whose columns are as in the array that was
    fitted, or else as they first appear in the model. Results are NaN where an input is missing.
    """

    def predict(self, new: Any) -> Vector:
        """The curve at each row, on the scale of the formula's left side."""
        return prediction.at_new_rows(Curve(self), new)

    def residuals(self, data: Any, y: Any = None) -> Vector:
        """The response less the curve. Give `y` if the data are an array."""
        return prediction.residuals(self, data, y)

    def interval(
        self, new: Any, kind: str = "mean", level: float = 0.95, *, weights: Any = None, sigma: Any = None
    ) -> tuple[Vector, Vector]:
        """(lower, upper) for the curve ("mean"), or for a new "observation" with these weights or sigma."""
        return prediction.interval(self, new, kind, level, weights, sigma)

    def effect(self, term: int | str, new: Any) -> Vector:
        """One term's contribution, centred on the fitted rows. `term` is its name or position in `terms`."""
        return prediction.effect(self, term, new)

    def derivative(self, new: Any, wrt: str | Sequence[str] | None = None, order: int = 1) -> Vector:
        """The exact derivative along the column `wrt`, which a fit of one input need not name."""
        from basisfit.result.calculus.derivatives import derivative

        return derivative(self, new, wrt, order)

    def integral(self, a: Any, b: Any) -> float:
        """The exact integral of the curve from a to b."""
        from basisfit.result.calculus.integrals import integral

        return integral(self, a, b)

    def inverse(
        self, y: float, level: float = 0.95, *, weights: float | None = None, sigma: float | None = None
    ) -> list[tuple[Any, Any, Any]]:
        """(x, lower, upper) for every x in range where the curve equals y, as read from one new observation."""
        from basisfit.result.calculus.inverse import inverse

        return inverse(self, y, level, weights, sigma)

    def export(self, language: str) -> str:
        """The curve as "python" or "c" source, an "excel" formula, or "latex"."""
        from basisfit.present.export import export

        return export(self, language)

    def plot(
        self, path: FilePath | None = None, kind: str = "fit", *, data: Any = None, ax: Any = None
    ) -> Any:
        """A matplotlib Figure of the "fit", "effects", "residuals" or "basis". Give `data` to show every row."""
        from basisfit.present.plot import plot

        return plot(self, path, kind, data, ax)

    def report(self, path: FilePath, *, data: Any = None) -> None:
        """Write one self-contained HTML file. Give `data` to diagnose and show every row."""
        from basisfit.present.report import report

        report(self, path, data)

    def save(self, path: FilePath) -> None:
        """Write the fit to one file, which `basisfit.load` opens."""
        from basisfit.result.storage import save

        save(self, path)

    def summary(self) -> str:
        """The equation, the coefficients and the quality of the fit, as text."""
        from basisfit.present.summary import summary

        return summary(self)

    def equation(self) -> str:
        """The fitted curve in one line, in a form and to a precision that reproduce it."""
        from basisfit.present.equation import equation

        return equation(self)

    def __str__(self) -> str:
        return self.summary()

    def _repr_html_(self) -> str:
        from basisfit.present.report import notebook_view

        return notebook_view(self)

    def __repr__(self) -> str:
        return f"<Fit {self.formula[:200]}: {self.n:,} rows, R² {self.r2:.6g}>"


def load(path: FilePath) -> Fit:
    """Open a fit that `Fit.save` wrote."""
    from basisfit.result.storage import load

    return load(path, Fit)
