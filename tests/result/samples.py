"""The saved fits that every release must open. Run this file to add samples for a new format version.

It never replaces a sample: an old one that no longer opens is a fault in the code.
"""

import json
import sys
from pathlib import Path
from unittest.mock import patch

import numpy as np

if __name__ == "__main__":
    sys.path.insert(0, str(Path(__file__).parent.parent))

import basisfit as bf
from basisfit.result.storage.schema import VERSION
from models import MODELS, table

FOLDER = Path(__file__).parent / "saved"
SAMPLED = """cubic no_intercept powers bare_monomials dates periodic_spline spline_by tensor_spline factors computed
    matern52 shaped_kernel product_kernel kernel_modes searched_period equation rational stiffened_spline"""


def answers(fit, new):
    lower, upper = fit.interval(new, "mean" if fit.facts.quantile else "observation")
    return {
        "predict": fit.predict(new),
        "lower": lower,
        "upper": upper,
        "coef": fit.coef,
        "stderr": fit.stderr,
    }


def new_rows(record):
    return {name: np.array(values, "M8[s]" if name == "t" else None) for name, values in record.items()}


if __name__ == "__main__":
    folder = FOLDER / f"version-{VERSION}"
    folder.mkdir(parents=True, exist_ok=True)
    rows = {k: (v.astype(str) if k == "t" else v).tolist() for k, v in table(3, seed=9, reach=-0.1).items()}
    fits = {name: bf.fit(MODELS[name], table()) for name in SAMPLED.split()}
    fits["robust"] = bf.fit(MODELS["cubic"], table(), loss="huber", through=[(2, 1)])
    fits["selected"] = bf.fit(MODELS["cubic"], table(), select="forward", ridge=0.1)
    fits["replicates"] = bf.fit("log(y + 5) ~ n", table())
    fits["tuned_kernel"] = bf.fit("y ~ g * kernel(x, centers=5)", table())
    fits["noisy"] = bf.fit(MODELS["cubic"], table(), noise="serial(t) + varying(x)")
    fits["clustered"] = bf.fit("y ~ x", table(), noise="cluster(g)")
    fits["trend"] = bf.fit("y ~ spline(x, k=6)", table(), noise="serial(x)")
    x = np.linspace(1, 3, 9)
    basis = bf.learn_basis(x, np.sin(np.outer(x, [2, 3, 4, 5])), size=3)
    fits["atoms"] = bf.fit(basis.term("x") + "z", table(), "y")
    if not (folder / "waves.basis").exists():
        basis.save(folder / "waves.basis")
    fits["lowrank"] = bf.fit("y ~ lowrank(x, z, g, k=5)", table())
    fits["minimax"] = bf.fit(MODELS["cubic"], table(), loss="max", tol=100)
    fits["quotients"] = bf.fit("y ~ rational(x, 2, 2)", table(), loss="max")
    fits["interpolant"] = bf.fit("y ~ interpolant(x)", table())
    fits["scattered"] = bf.fit("y ~ interpolant(x, z)", table())
    fits["errors_in_x"] = bf.fit("log(y + 5) ~ x", table(), sigma="(y + 5) / 4", sigma_x=0.05)
    counts = table() | {"y": np.round(np.exp(table()["y"]).clip(max=50))}
    fits["counts"] = bf.fit("y ~ spline(x, k=6) + offset(log(x))", counts, family="negbin")
    fits["quantile"] = bf.fit("y ~ spline(x, k=6)", table(), quantile=0.75)
    fits["random"] = bf.fit("y ~ x + random(g) + random(g):x", table())
    many = table(900) | {"n": np.arange(900) % 410 / 2, "g": np.resize(list("pqPabcdefghijk"), 900)}
    fits["levels"] = bf.fit("y ~ x + random(n) + g", many)
    with patch("basisfit.solve.levels.elimination.MOST_DENSE", 0):
        fits["levels_iterated"] = bf.fit("y ~ random(n) + g", many)
    for name, fit in fits.items():
        if not (folder / f"{name}.fit").exists():
            fit.save(folder / f"{name}.fit")
            expected = {key: values.tolist() for key, values in answers(fit, new_rows(rows)).items()}
            (folder / f"{name}.json").write_text(
                json.dumps({"formula": fit.formula, "new": rows} | expected) + "\n"
            )
