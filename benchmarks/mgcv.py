"""Running mgcv, which is a peer and never a dependency. On Debian: r-base-core r-cran-mgcv libopenblas0-pthread."""

import subprocess
import tempfile

import numpy as np
import polars as pl
from job import SelfTimed

SCRIPT = """
suppressMessages(library({library}))
kilobytes <- function(field) as.numeric(gsub("[^0-9]", "", grep(field, readLines("/proc/self/status"), value = TRUE)))
train <- read.csv("train.csv", colClasses = c({classes}))
invisible(gc())
before <- kilobytes("VmRSS")
seconds <- system.time(model <- {call})[["elapsed"]]
memory <- (kilobytes("VmHWM") - before) / 1024
writeLines(format(c(seconds, memory, predict(model, read.csv("test.csv"))), digits = 17))
"""


def run(call, train, test, library="mgcv"):
    """Times an R call that fits the frame `train`. Its curve is its predictions on `test`."""
    with tempfile.TemporaryDirectory() as folder:
        frame = pl.DataFrame(train)
        classes = ", ".join('"numeric"' if kind.is_numeric() else '"factor"' for kind in frame.dtypes)
        frame.write_csv(f"{folder}/train.csv")
        pl.DataFrame(test).write_csv(f"{folder}/test.csv")
        printed = subprocess.run(
            ["Rscript", "-"],
            input=SCRIPT.format(call=call, library=library, classes=classes),
            cwd=folder,
            stdout=subprocess.PIPE,
            text=True,
            check=True,
        )
    seconds, megabytes, *curve = map(float, printed.stdout.split())
    return SelfTimed(seconds, megabytes, lambda: np.array(curve))
