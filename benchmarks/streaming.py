"""Fits beyond memory: the command on large Parquet files, and what travels on a Dask cluster.

python benchmarks/streaming.py files [--rows 1e7 1e8] [--folder DIR]
python benchmarks/streaming.py cluster
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

MODELS = ["y ~ poly(x, 10)", "y ~ spline(x)"]
# Each step is a process of its own, since a child's peak memory starts from its parent's.
WRITE = """
import sys, numpy as np, pyarrow as pa, pyarrow.parquet as pq
rows, rng = int(sys.argv[2]), np.random.default_rng(0)
with pq.ParquetWriter(sys.argv[1], pa.schema({"x": "f8", "y": "f8"}), use_dictionary=False) as file:
    for start in range(0, rows, 10**6):
        x = rng.uniform(0, 10, min(10**6, rows - start))
        file.write_table(pa.table({"x": x, "y": np.sin(x) + rng.normal(size=len(x))}))
"""
READ = "import sys, polars as pl; pl.scan_parquet(sys.argv[1]).select('x', 'y').sum().collect(engine='streaming')"
LOAD = "import sys, polars as pl; pl.read_parquet(sys.argv[1], columns=['x', 'y'])"
COMMAND = "from basisfit.cli import run; run()"


def run(code: str, *arguments: object) -> tuple[float, float]:
    """The seconds and peak megabytes of a Python process."""
    started = time.perf_counter()
    process = subprocess.Popen([sys.executable, "-c", code, *map(str, arguments)], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"failed on {arguments}")
    return time.perf_counter() - started, usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e6 / 1024)


def files(sizes: list[float], folder: Path) -> None:
    print(f"{'rows':>6}  {'job':<16} {'seconds':>8} {'× read':>7} {'peak MB':>8}")
    for rows in sizes:
        if not (path := folder / f"{rows:.0e}.parquet").exists():
            run(WRITE, path, int(rows))
        jobs = {"bare read": (READ, path), "read_parquet": (LOAD, path)}
        jobs |= {model: (COMMAND, "fit", path, model) for model in MODELS}
        results = {name: min(run(*job) for _ in range(3)) for name, job in jobs.items()}
        for name, (seconds, megabytes) in results.items():
            ratio = seconds / results["bare read"][0]
            print(f"{rows:6.0e}  {name:<16} {seconds:8.2f} {ratio:7.1f} {megabytes:8.0f}")


def cluster(partition_rows: int = 1 << 20, partitions: int = 4) -> None:
    import cloudpickle
    import dask.array as da
    from distributed import Client, LocalCluster

    import basisfit as bf
    from basisfit.io import cluster as passes

    sizes: list[int] = []
    reduce = passes.ClusterTable.reduce

    def weighed(table, wanted, summarise, merge, advance, rows):
        """Runs the pass, and notes the serialised size of the summary of its largest partition."""
        parts = table.partitions(wanted)
        job = passes.constant(partial(passes.summarise_partition, wanted, rows, summarise, merge))
        tasks = [
            passes.task(lambda f, *a: len(cloudpickle.dumps(f(*a))), job, *pair)
            for pair in zip(parts.tables, parts.starts, strict=True)
        ]
        sizes.append(max(table.compute(tasks)))
        return reduce(table, wanted, summarise, merge, advance, rows)

    passes.ClusterTable.reduce = weighed
    rng = da.random.default_rng(0)
    x = rng.uniform(0, 10, partition_rows * partitions, chunks=partition_rows)
    y = da.sin(x) + rng.normal(size=len(x), chunks=partition_rows)
    print(f"{partitions} partitions of {partition_rows:,} rows, {16 * partition_rows:,} bytes each")
    with LocalCluster(n_workers=2, host="127.0.0.1", dashboard_address=None) as local, Client(local):
        for model in MODELS:
            sizes.clear()
            bf.fit(model, x, y)
            print(f"{model:<16} bytes for each partition, pass by pass: {sizes}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("job", choices=["files", "cluster"])
    parser.add_argument("--rows", type=float, nargs="+", default=[1e7, 1e8])
    parser.add_argument("--folder", type=Path, help="keeps the files between runs; 1e8 rows take 1.6 GB")
    options = parser.parse_args()
    if options.job == "cluster":
        cluster()
    else:
        with tempfile.TemporaryDirectory() as scratch:
            files(options.rows, options.folder or Path(scratch))
