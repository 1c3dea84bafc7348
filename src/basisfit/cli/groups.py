"""`basisfit fit --by`."""

from typing import Any

from basisfit.cli import options
from basisfit.data.table import Table
from basisfit.fitting.groups import fit_groups


def run_groups(model: str, table: Table, by: str, as_json: bool, **fit_options: Any) -> None:
    groups = fit_groups(model, table, by=by, **fit_options)
    results = groups.table()
    if as_json:
        options.print_json(
            {"model": groups.model, "by": groups.by[0], "groups": list(results), "notes": results.notes}
        )
    else:
        print(results.text())
