import numpy as np

from tdref.oracle.case import Case
from tdref.oracle.form import Form


def scripted(*columns, layout="TB", **options):
    """One string a column: "." goes on, "T" terminates, "t" truncates and "B" does both."""
    ends = np.array([list(column) for column in columns]).T
    numbers = np.arange(1.0, ends.size + 1).reshape(ends.shape)
    rows = {
        "rewards": numbers,
        "values": numbers + 100.5,
        "next_values": numbers + 200.25,
        "terminated": np.isin(ends, ["T", "B"]),
        "truncated": np.isin(ends, ["t", "B"]),
    }
    scalars = {"gamma": 0.5, "lam": 0.75, "n": 2}
    return Case(rows, scalars, form=Form(layout), **options).coherent()
