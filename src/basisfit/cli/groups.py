"""`basisfit fit --by` and `--curves`."""

import re
from typing import Any

from basisfit.cli.output import print_json
from basisfit.data.table import Table, folded
from basisfit.errors import BasisfitError
from basisfit.fitting.groups import fit_groups
from basisfit.fitting.groups.results import Groups
from basisfit.fitting.many import fit_many
from basisfit.model.binding import mentioned, read_model


def run_groups(model: str, table: Table, by: str, as_json: bool, **fit_options: Any) -> None:
    _show(fit_groups(model, table, by=by, **fit_options), as_json)


def run_curves(model: str, table: Table, listed: str, as_json: bool, **fit_options: Any) -> None:
    """In the list of columns, * matches any text, but not the name of a column that the fit reads otherwise."""
    used = set(map(folded, mentioned([read_model(model)[1]], fit_options["weights"], fit_options["sigma"])))
    names = []
    for pattern in [listed] if listed in table.names else map(str.strip, listed.split(",")):
        matches = re.compile(".*".join(map(re.escape, pattern.split("*"))), re.DOTALL).fullmatch
        if "*" not in pattern or pattern in table.names:
            names.append(pattern)
        elif found := [name for name in table.names if matches(name) and folded(name) not in used]:
            names += found
        else:
            raise BasisfitError(f"--curves {pattern} matches no column but those that the model reads.")
    _show(fit_many(model, table, names, **fit_options), as_json)


def _show(groups: Groups, as_json: bool) -> None:
    results = groups.table()
    if as_json:
        print_json(
            {"model": groups.model, "by": groups.by[0], "groups": list(results), "notes": results.notes}
        )
    else:
        print(results.text())
