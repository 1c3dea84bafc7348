"""`y ~ kernel(.)` beside scikit-learn on public data: python benchmarks/accuracy_kernels.py FOLDER [NAME ...].

Every fifth row, from the third, is held out. Each side's time covers tuning and fitting, after a warm-up.
"""

import sys
import time
import warnings
from pathlib import Path

import numpy as np
import polars as pl
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import ConstantKernel, Matern, WhiteKernel
from sklearn.kernel_approximation import Nystroem
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import basisfit as bf

SEARCHED_ROWS, CENTRES = 3_000, 4_000


def ours(x, y):
    return bf.fit("kernel(.)", x, y)


def gaussian_process(x, y):
    kernel = ConstantKernel() * Matern(np.ones(x.shape[1]), nu=2.5) + WhiteKernel(0.1)
    return make_pipeline(StandardScaler(), GaussianProcessRegressor(kernel, normalize_y=True)).fit(x, y)


def searched_nystroem(x, y):
    grid = {"gamma": [0.03, 0.1, 0.2, 0.4], "alpha": [1e-3, 1e-2, 1e-1]}
    search = GridSearchCV(KernelRidge(kernel="rbf"), grid, cv=3)
    best = search.fit(StandardScaler().fit_transform(x[:SEARCHED_ROWS]), y[:SEARCHED_ROWS]).best_params_
    features = Nystroem(gamma=best["gamma"], n_components=CENTRES, random_state=0)
    return make_pipeline(StandardScaler(), features, Ridge(best["alpha"])).fit(x, y)


#: File, our target for the test RMSE, and the peer.
CASES = [
    ("concrete.csv", 4.3, "Gaussian process, Matérn 5/2", gaussian_process),
    ("kin40k.csv.gz", 0.11, "Grid search and 4,000 Nystroem centres", searched_nystroem),
]


def measured(fitter, table):
    """(test RMSE, seconds)."""
    held = np.arange(len(table)) % 5 == 2
    start = time.perf_counter()
    fitted = fitter(table[~held, :-1], table[~held, -1])
    seconds = time.perf_counter() - start
    return np.sqrt(np.mean((fitted.predict(table[held, :-1]) - table[held, -1]) ** 2)), seconds


def main(folder, *names):
    warnings.simplefilter("ignore")
    warm = np.random.default_rng(0).normal(size=(3000, 3))
    ours(warm[:50], warm[:50, 0] ** 2)
    bf.fit("kernel(., width=0.3, penalty=1)", warm, warm[:, 0])
    print("| Data | Target | RMSE | Seconds | Peer | Its RMSE | Its seconds |\n" + "|---" * 7 + "|")
    for file, target, peer_name, peer in CASES:
        if not names or file.split(".")[0] in names:
            table = pl.read_csv(Path(folder) / file, infer_schema_length=None).to_numpy().astype(float)
            mine, its = ("{:.4g} | {:.1f}".format(*measured(side, table)) for side in (ours, peer))
            print(f"| {file} | {target} | {mine} | {peer_name} | {its} |", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:]) if len(sys.argv) > 1 else sys.exit(__doc__)
