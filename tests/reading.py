"""Whole columns as plain lists, for comparing tables."""

import numpy as np

from basisfit.data.columns import Labels, Times
from basisfit.io import open_table


def plain(column):
    """The values, with None where one is missing and times as ISO text."""
    if isinstance(column, Labels):
        return [column.levels[code] if code >= 0 else None for code in column.codes]
    if isinstance(column, Times):
        return [None if t == "NaT" else t for t in np.datetime_as_string(column.instants, "auto").tolist()]
    assert column.dtype == np.float64 and column.flags.c_contiguous
    return [None if np.isnan(value) else value for value in column.tolist()]


def values(data, name, kind=None):
    table = open_table(data)
    name = table.find(name)
    chunks = table.chunks([(name, kind or table.kind(name))])
    return [value for chunk in chunks for value in plain(chunk.columns[0])]


def contents(data):
    table = open_table(data)
    return {name: values(table, name) for name in table.names}
