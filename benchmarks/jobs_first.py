"""The first call of a fresh process, imports aside. The loops are already compiled and on disk."""

import importlib
import multiprocessing
import time
from dataclasses import replace
from functools import partial

import jobs_polynomials
from job import SelfTimed
from run import megabytes, reset_peak

MODULES = {
    "ours": ["basisfit"],
    "peer": ["sklearn.linear_model", "sklearn.pipeline", "sklearn.preprocessing"],
}
WARM = {job.name: job for job in jobs_polynomials.JOBS}


def only_call(name, side, scale):
    for module in MODULES[side]:
        importlib.import_module(module)
    data = WARM[name].data(scale)
    before, start = reset_peak(), time.perf_counter()
    curve = getattr(WARM[name], side)(data)
    return time.perf_counter() - start, megabytes("VmHWM") - before, curve()


def in_new_process(name, side, scale):
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        *cost, curve = pool.apply(only_call, (name, side, scale))
    return SelfTimed(*cost, lambda: curve)


def first(name, target):
    return replace(
        WARM[name],
        name=f"first-{name}",
        title=f"{WARM[name].title}, as a process's first call",
        target=target,
        data=lambda scale: scale,
        ours=partial(in_new_process, name, "ours"),
        peer=partial(in_new_process, name, "peer"),
    )


JOBS = [first("poly", 4), first("poly-varied", 2)]
