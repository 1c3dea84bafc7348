"""A fit as HTML: a whole page in one file, or a view for a notebook."""

from functools import cache
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from basisfit.core.files import FilePath, replacing
from basisfit.present.checks import Wording, review
from basisfit.present.equation import equation
from basisfit.present.parameters import parameter_table
from basisfit.present.scene import Scene
from basisfit.present.summary import coefficient_table, quality, remarks, term_table
from basisfit.result.estimate import Estimate
from basisfit.result.scale import can_undo, scale_of, statistic

#: A notebook's cell shows this many rows of a table, and a page this many.
NOTEBOOK_ROWS, PAGE_ROWS = 30, 1_000
LONGEST_TITLE, LONGEST_EXPORT = 120, 300_000


def notebook_view(estimate: Estimate) -> str:
    return _render("notebook.html", Scene(estimate), NOTEBOOK_ROWS, str)


def report(estimate: Estimate, path: FilePath, data: object = None, words: Wording = str) -> None:
    # These bring matplotlib and SciPy, which the notebook view does without.
    from basisfit.present.report.calculator import code_in, excel_cells, fields, undetermined_code
    from basisfit.present.report.pictures import pictures

    scene = Scene.of(estimate, data)
    written = " + ".join(estimate.term_names) or "1"
    title = f"{estimate.left_side} ~ {written}" + ("" if estimate.design.has_intercept else " - 1")
    if estimate.is_equation:  # It has only the intercept that is written in it.
        title = f"{estimate.left_side} = {written}"
    undone = scale_of(estimate, "original") if can_undo(estimate) else None
    page = _render(
        "report.html",
        scene,
        PAGE_ROWS,
        words,
        title=title if len(title) <= LONGEST_TITLE else title[:LONGEST_TITLE] + "…",
        pictures=pictures(scene),
        source=estimate.facts.source,
        has_rows=scene.sample is not None,
        response=scene.response,
        fields=fields(scene),
        script=code_in(estimate, "JavaScript"),
        natural=undone and code_in(estimate, "JavaScript", scale="original").code,
        column=undone and undone.quantity.title,
        statistic=undone and statistic(estimate, undone),
        undetermined=undetermined_code(estimate),
        cells=excel_cells(estimate),
        exports=[
            code_in(estimate, language, LONGEST_EXPORT) for language in ("Python", "C", "Excel", "LaTeX")
        ],
        other_rows=None if scene.is_fitted_data else scene.n,
    )
    with replacing(path) as file:
        file.write(page.encode(errors="replace"))


def _render(template: str, scene: Scene, most_rows: int, words: Wording, **values: Any) -> str:
    """With the words and tables that the page and the notebook view share."""
    estimate, found = scene.estimate, review(scene)
    tables = {
        "Parameters": parameter_table(estimate.params, most_rows),
        "Coefficients": coefficient_table(estimate, most_rows),
        "Terms": term_table(estimate, most_rows),
    }
    values["tables"] = {title: table for title, table in tables.items() if table.rows}
    values |= {"findings": found.findings, "words": words}
    own = found if scene.is_fitted_data else review(Scene(estimate))
    values |= {
        "equation": equation(estimate),
        "quality": quality(estimate, own),
        "remarks": list(map(words, remarks(estimate))),
    }
    return _environment().get_template(template).render(values)


@cache
def _environment() -> Environment:
    loader = PackageLoader("basisfit.present.report")
    return Environment(
        loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
