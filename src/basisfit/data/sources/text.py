"""Columns of text and categories."""

import numpy as np

from basisfit.data.columns import Kind, Labels, Times
from basisfit.data.sources.stored import Reader, Stored


class Text(Stored):
    def __init__(self, name: str, labels: Labels, categorical: bool = False) -> None:
        self.name, self.labels, self.kind = name, labels, "label"
        if not categorical and all(str(level)[:4].isdigit() and "-" in str(level) for level in labels.levels):
            self.kind = "time"

    def reader(self, kind: Kind) -> Reader:
        if kind == "label":
            return self.labels.__getitem__
        if kind == "time":
            return Times(np.array([*self.labels.levels, "NaT"], "M8")[self.labels.codes]).__getitem__
        return np.array([*self.labels.levels, np.nan], float)[self.labels.codes].__getitem__
