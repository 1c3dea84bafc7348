"""Time basisfit beside its peers: python benchmarks/run.py [NAME ...] [--scale S] [--list].

Each side runs in a fresh process with every core. Its time is that of its best call, and its memory is the
peak beyond the input once it is warm. Our first call is reported apart. This needs Linux.
"""

import argparse
import ctypes
import fnmatch
import importlib
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from job import Job, SelfTimed

HERE = Path(__file__).parent
#: After the first, calls go on until they have taken this long.
SECONDS = 3.0
#: A peer's call that takes longer than this is made only once: warming up cannot matter to it.
LONG = 7.0


def all_jobs() -> dict[str, Job]:
    modules = [importlib.import_module(path.stem) for path in sorted(HERE.glob("jobs_*.py"))]
    return {job.name: job for module in modules for job in module.JOBS}


def megabytes(field: str) -> float:
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(field)) / 1024


def reset_peak() -> float:
    """Returns the memory in use."""
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    return megabytes("VmRSS")


def measure(job: Job, side: str, scale: float, out: str) -> None:
    data, run = job.data(scale), getattr(job, side)

    def timed() -> tuple[float, object]:
        start = time.perf_counter()
        result = run(data)
        return result.seconds if isinstance(result, SelfTimed) else time.perf_counter() - start, result

    before, start = reset_peak(), time.perf_counter()
    first, result = timed()
    times = [first]
    if side == "ours" or time.perf_counter() - start < LONG:
        result = None  # One call's result must not count as memory of the next.
        before, start = reset_peak(), time.perf_counter()
        while time.perf_counter() - start < SECONDS:
            result = None
            seconds, result = timed()
            times.append(seconds)
    memory = megabytes("VmHWM") - before
    if isinstance(result, SelfTimed):
        memory, result = result.megabytes, result.curve
    np.savez(out, first=first, best=min(times), memory=memory, curve=result())


def duration(seconds: float) -> str:
    return f"{seconds:.3g} s" if seconds >= 1 else f"{seconds * 1000:.3g} ms"


def compare(job: Job, scale: float) -> bool:
    unset = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE", "OPENBLAS_NUM_THREADS", "PYTHONDONTWRITEBYTECODE")
    environment = {name: value for name, value in os.environ.items() if name not in unset}
    sides = []
    with tempfile.TemporaryDirectory() as folder:
        for side in ("ours", "peer"):
            out = f"{folder}/{side}.npz"
            command = [
                sys.executable,
                __file__,
                job.name,
                "--scale",
                str(scale),
                "--side",
                side,
                "--out",
                out,
            ]
            if subprocess.run(command, env=environment | {"TMPDIR": folder}).returncode:
                print(f"| `{job.name}` | {job.title} | the side '{side}' failed |")
                return False
            sides.append(dict(np.load(out)))
    ours, peer = sides
    agreed, agreement = job.check(job.data(scale), ours["curve"], peer["curve"])
    ratio = peer["best"] / ours["best"]
    cells = [
        f"`{job.name}`",
        job.title,
        job.peer_name,
        duration(peer["best"]),
        duration(ours["best"]),
        f"**{ratio:.3g}×**" + ("" if ratio >= job.target else " (missed)"),
        f"{job.target:g}×",
        duration(ours["first"]),
        f"{ours['memory']:.0f} / {peer['memory']:.0f}",
        agreement + ("" if agreed else " (FAILED)"),
    ]
    print(f"| {' | '.join(cells)} |", flush=True)
    return agreed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=["*"], help="jobs to run; wildcards match")
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies the number of rows")
    parser.add_argument("--list", action="store_true")
    parser.add_argument("--side", help=argparse.SUPPRESS)
    parser.add_argument("--out", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    jobs = [job for name in arguments.names for job in all_jobs().values() if fnmatch.fnmatch(job.name, name)]
    if not jobs:
        parser.error("no job has that name; see --list")
    if arguments.list:
        print("\n".join(f"{job.name:24} {job.title}" for job in jobs))
    elif arguments.side:
        measure(jobs[0], arguments.side, arguments.scale, arguments.out)
    else:
        print(
            "| Name | Job | Peer | Peer's time | Ours | Ratio | Target | Our first call | MB, ours / peer | Curves |"
        )
        print("|---" * 10 + "|")
        agreed = [compare(job, arguments.scale) for job in jobs]
        sys.exit(not all(agreed))


if __name__ == "__main__":
    main()
