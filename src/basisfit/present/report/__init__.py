"""A fit as HTML: a whole page in one file, or a view for a notebook."""

from basisfit.core.files import FilePath, replacing
from basisfit.present.report.content import facts_of, render
from basisfit.present.scene import Scene
from basisfit.result.estimate import Estimate

#: A notebook's cell shows this many rows of a table, and a page this many.
NOTEBOOK_ROWS, PAGE_ROWS = 30, 1_000


def notebook_view(estimate: Estimate) -> str:
    return render("notebook.html", **facts_of(estimate, NOTEBOOK_ROWS))


def report(estimate: Estimate, path: FilePath, data: object = None) -> None:
    # These bring matplotlib and SciPy, which the notebook view does without.
    from basisfit.present.report.calculator import calculator, exports
    from basisfit.present.report.diagnostics import diagnose
    from basisfit.present.report.pictures import pictures

    scene = Scene.of(estimate, data)
    page = render(
        "report.html",
        **facts_of(estimate, PAGE_ROWS),
        pictures=pictures(scene),
        findings=diagnose(scene),
        calculator=calculator(scene),
        exports=exports(estimate),
        other_rows=None if scene.is_fitted_data else scene.n,
    )
    with replacing(path) as file:
        file.write(page.encode(errors="replace"))
