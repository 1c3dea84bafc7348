"""The fit that users hold. Each method hands over to the module that does the work, imported on first use."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from basisfit.core.arrays import Matrix, Vector
from basisfit.core.files import FilePath
from basisfit.dictionary import Dictionary
from basisfit.result import intervals, prediction
from basisfit.result.curve import Curve
from basisfit.result.estimate import Estimate
from basisfit.result.review import Finding, Review

if TYPE_CHECKING:
    from basisfit.present.result_table import ResultTable
    from basisfit.result.calculus.extremes import Extreme


class Fit(Estimate):
    """A fitted model. It is immutable, and holds no reference to the data.

    `new` is any table, matched by column name, or an array whose columns are as in the array that was
    fitted, or else as they first appear in the model. Results are NaN where an input is missing.
    With stderr=True, a method gives (value, standard error). Under a family, answers are of the response's
    mean, and with scale="link" of the linear predictor.
    """

    def predict(self, new: Any, *, stderr: bool = False, scale: str | None = None) -> Any:
        """The curve at each row, on the scale of the formula's left side.

        scale="original" undoes a left side such as log(y), which gives the median of y.
        """
        return prediction.at_new_rows(Curve(self), new, stderr, scale)

    def residuals(self, data: Any, y: Any = None) -> Vector:
        """The response less the curve. Give `y` if the data are an array."""
        return prediction.residuals(self, data, y)

    def interval(
        self,
        new: Any,
        kind: str = "mean",
        level: float = 0.95,
        *,
        weights: Any = None,
        sigma: Any = None,
        simultaneous: bool = False,
        scale: str | None = None,
    ) -> tuple[Vector, Vector]:
        """(lower, upper) for the curve ("mean"), or for a new "observation" with these weights or sigma.

        A `simultaneous` band holds the whole curve at that level, and not just each point of it.
        """
        return intervals.interval(self, new, kind, level, weights, sigma, simultaneous, scale)

    def effect(self, term: int | str, new: Any, *, stderr: bool = False) -> Any:
        """One term's contribution, centred on the fitted rows. `term` is its name or position in `terms`."""
        return prediction.at_new_rows(Curve(self, prediction.find_term(self, term)), new, stderr)

    def difference(self, a: Any, b: Any, *, scale: str | None = None) -> tuple[Vector, Vector]:
        """(value, stderr) of the curve at the rows a less the curve at the rows b. Either may be one row."""
        return prediction.difference(self, a, b, scale)

    def matrix(self, new: Any) -> Matrix:
        """The fit's own textbook columns at new rows: `matrix(new) @ coef` is the curve."""
        return prediction.matrix(self, new)

    def derivative(
        self,
        new: Any,
        wrt: str | Sequence[str] | None = None,
        order: int = 1,
        *,
        stderr: bool = False,
        scale: str | None = None,
    ) -> Any:
        """The exact derivative along the column `wrt`, which a fit of one input need not name."""
        from basisfit.result.calculus.derivatives import derivative

        return derivative(self, new, wrt, order, stderr, scale)

    def integral(self, a: Any, b: Any, *, stderr: bool = False, scale: str | None = None) -> Any:
        """The exact integral of the curve from a to b."""
        from basisfit.result.calculus.integrals import integral

        return integral(self, a, b, stderr, scale)

    def maximum(self, *, scale: str | None = None) -> "Extreme":
        """The highest point within the data: `at`, `at_stderr`, `value`, `stderr` and `on_edge`."""
        from basisfit.result.calculus.extremes import extreme

        return extreme(self, 1, scale)

    def minimum(self, *, scale: str | None = None) -> "Extreme":
        """The lowest point within the data, as from `maximum`."""
        from basisfit.result.calculus.extremes import extreme

        return extreme(self, -1, scale)

    def inverse(
        self,
        y: Any,
        level: float = 0.95,
        *,
        kind: str = "observation",
        weights: Any = None,
        sigma: Any = None,
        scale: str | None = None,
    ) -> list[Any]:
        """(x, lower, upper) for every x where the curve equals the reading y. An array gives a list for each.

        kind="mean" leaves out the reading's own noise.
        """
        from basisfit.result.calculus.inverse import inverse

        return inverse(self, y, level, kind, weights, sigma, scale)

    def sensitivity(self, *, data: Any = None, scale: str | None = None) -> "ResultTable":
        """Sobol's indices: each input's share of the curve's variance, alone (`main`) and with others (`total`).

        The inputs are drawn independently, each from its fitted values or from those in `data`.
        """
        from basisfit.present.result_table import ResultTable
        from basisfit.result.sensitivity import sensitivity

        found = sensitivity(self, data, scale)
        return ResultTable({"input": found.names, "main": found.main, "total": found.total}, found.notes)

    def check(self, *, data: Any = None) -> list[Finding]:
        """Records with `name`, `ok` and `message`: the doubts first, among them the fit's warnings."""
        return list(self._review(data).findings)

    def _review(self, data: Any = None) -> Review:
        from basisfit.present.checks import review
        from basisfit.present.scene import Scene

        return review(Scene.of(self, data))

    def export(
        self, language: str, *, name: str | None = None, dtype: Any = "float64", scale: str | None = None
    ) -> str:
        """The curve as "python", "c" or "javascript" source, an "excel" formula, or "latex".

        `name` is the function's, in place of predict. With dtype="float32", C needs no double arithmetic.
        """
        from basisfit.present.export import export

        return export(self, language, scale, name, dtype)

    def plot(
        self,
        path: FilePath | None = None,
        kind: str = "fit",
        *,
        data: Any = None,
        ax: Any = None,
        interval: str = "mean",
        scale: str | None = None,
    ) -> Any:
        """A matplotlib Figure of the "fit", "effects", "residuals" or "basis". Give `data` to show every row.

        interval="observation" adds the band of a new observation to the fit.
        """
        from basisfit.present.plot import plot

        return plot(self, path, kind, data, ax, interval, scale)

    def report(self, path: FilePath, *, data: Any = None) -> None:
        """Write one self-contained HTML file. Give `data` to diagnose and show every row."""
        from basisfit.present.report import report

        report(self, path, data)

    def save(self, path: FilePath) -> None:
        """Write the fit to one file, which `basisfit.load` opens."""
        from basisfit.result.sensitivity.inputs import fitted_marginals
        from basisfit.result.storage import save

        save(replace(self, saved_review=self._review(), marginals=fitted_marginals(self)), path)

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
        from basisfit.present.tables import printable

        return f"<Fit {printable(self.formula[:200])}: {self.n:,} rows, R² {self.r2:.6g}>"


def load(path: FilePath) -> Fit | Any:
    """Open the fit, or the dictionary from `learn_basis`, that `save` wrote."""
    from basisfit.result.storage import load

    return load(path, {"fit": Fit, "dictionary": Dictionary})
