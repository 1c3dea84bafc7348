"""Whether 95% means 95%: python benchmarks/calibration.py [PATTERN ...] [--runs N] [--seed S] [--peers N].

For each scenario: how much of the true curve the bands cover (or how often a coefficient's interval does), how often
an idle term has p < 0.05, the curve's root mean square error, and how often a noise model was used. With --peers, the
same on the first N tables for mgcv by default and for mgcv told the truth about the noise.
"""

import argparse
import fnmatch
import subprocess
import tempfile
import time
import warnings

import numpy as np
import polars as pl
from scenarios import SCENARIOS
from scenarios_families import FAMILY_SCENARIOS
from scenarios_random import RANDOM_SCENARIOS
from scipy.stats import norm, t

import basisfit as bf

SCRIPT = """
suppressMessages(library(mgcv))
for (d in split(read.csv("{path}", stringsAsFactors = TRUE), ~run)) {{
    m <- {call}
    p <- lapply(predict(m, se.fit = TRUE), function(v) as.matrix(v)[, 1])
    s <- summary(m)
    cat(mean(abs(p$fit - d$truth) < 1.96 * p$se.fit), sqrt(mean((p$fit - d$truth)^2)), {pvalue}, {coefficient}, "\\n")
}}
"""


def ours(scenario, table):
    """(covered, error, p-value, edf, whether a noise model was used)."""
    fit = bf.fit(scenario.model, table, **scenario.options)
    lower, upper = fit.interval(table)
    covered = np.mean((lower <= table["truth"]) & (table["truth"] <= upper))
    if scenario.coefficient:
        name, value = scenario.coefficient
        dof = fit.posterior().coef_dof(j := fit.names.index(name))
        covered = abs(fit.coef[j] - value) <= t.ppf(0.975, dof) * fit.stderr[j]
    error = np.sqrt(np.mean((fit.predict(table) - table["truth"]) ** 2))
    pvalue = np.nan if scenario.idle is None else fit.terms[scenario.idle].pvalue
    return covered, error, pvalue, fit.edf, fit.noise != "independent"


def peer(scenario, tables, call):
    """(covered, error, p-value) for each table."""
    smooth = (
        scenario.idle is not None
        and "spline" in scenario.model.split("~")[1].split("+")[: scenario.idle + 1][-1]
    )
    pvalue = "NaN" if scenario.idle is None else "s$s.pv[1]" if smooth else "tail(s$p.pv, 1)"
    position = "2" if scenario.coefficient and scenario.coefficient[0] == "t" else "length(s$p.coeff)"
    coefficient = f"s$p.coeff[{position}], s$se[{position}]"
    with tempfile.NamedTemporaryFile(suffix=".csv") as file:
        pl.concat(pl.DataFrame(table).with_columns(run=run) for run, table in enumerate(tables)).write_csv(
            file.name
        )
        script = SCRIPT.format(
            path=file.name, call=call.format(scenario.peer), pvalue=pvalue, coefficient=coefficient
        )
        printed = subprocess.run(
            ["Rscript", "-"], input=script, capture_output=True, text=True, check=True
        ).stdout
    found = np.array([line.split() for line in printed.splitlines()], float)
    if scenario.coefficient:
        found[:, 0] = np.abs(found[:, 3] - scenario.coefficient[1]) <= norm.ppf(0.975) * found[:, 4]
    return found


def cell(found):
    covered, error, pvalues = found.T[:3]
    idle = "" if np.isnan(pvalues).all() else f", {np.mean(pvalues < 0.05):.0%}"
    return f"{covered.mean():.1%}{idle}, {error.mean():.3f}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("patterns", nargs="*", default=["*"])
    parser.add_argument("--runs", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--peers", type=int, default=0)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", bf.BasisfitWarning)
    print(
        "| Scenario | Model | Ours | edf | Noise model used | ms | mgcv | mgcv, told |\n" + "|---" * 8 + "|"
    )
    for scenario in [*SCENARIOS, *FAMILY_SCENARIOS, *RANDOM_SCENARIOS]:
        if not any(fnmatch.fnmatch(scenario.name, pattern) for pattern in arguments.patterns):
            continue
        tables = [
            scenario.table(np.random.default_rng([arguments.seed, run])) for run in range(arguments.runs)
        ]
        start = time.process_time()
        found = np.array([ours(scenario, table) for table in tables], float)
        milliseconds = 1000 * (time.process_time() - start) / len(tables)
        calls = ['gam({}, data = d, method = "REML")' if scenario.peer else None, scenario.told]
        peers = [
            cell(peer(scenario, tables[: arguments.peers], call)) if call and arguments.peers else ""
            for call in calls
        ]
        cells = [scenario.name, f"`{scenario.model}`", cell(found), f"{np.median(found[:, 3]):.1f}"]
        print(
            f"| {' | '.join([*cells, f'{found[:, 4].mean():.1%}', f'{milliseconds:.0f}', *peers])} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
