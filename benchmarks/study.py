"""What the seeded studies share: repeating a trial, and printing a Markdown table."""

import os
import sys
import warnings
import zlib
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
from joblib import Parallel, delayed

import ebformula as ebf

CLASSICAL = ["reml", "ml", "fh", "prasad-rao", "dl", "mm", "amrl", "ampl", "amrl-yl", "ampl-yl"]
SURE = ["james-stein", "sureshrink", "sure1", "sure2", "monm", "mon"]
METHODS = ["default", *CLASSICAL, *SURE, "hb", "student", "spike-slab", "npmle", "crossfit", "auto"]


@cache
def published(name):
    """A data set from the folder that EBFORMULA_DATA names."""
    return pd.read_csv(Path(os.environ["EBFORMULA_DATA"]) / name)


def repeat(trial, count, *cell):
    """Run `trial(seed, *cell)` on `count` data sets, whose seeds follow from the cell."""
    first = zlib.crc32(repr((trial.__name__, cell)).encode())
    jobs = (delayed(_quietly)(trial, first + k, *cell) for k in range(count))
    return pd.DataFrame(Parallel(n_jobs=-1)(jobs))


def _quietly(trial, *arguments):
    with warnings.catch_warnings(action="ignore", category=ebf.EBFormulaWarning):
        return trial(*arguments)


def loss(results, truth):
    return float(np.mean((results.fittedvalues - truth) ** 2))


def with_se(values, form=".3f"):
    """A mean, with its Monte Carlo standard error in brackets."""
    se = np.std(values, ddof=1) / len(values) ** 0.5
    return f"{np.mean(values):{form}} ({se:{form}})"


def show(title, rows, corner=""):
    """Print {row: {column: text}} as a Markdown table."""
    table = pd.DataFrame.from_dict(rows, orient="index").fillna("")
    lines = [[corner, *table.columns], ["---"] * (table.shape[1] + 1)]
    lines += [[label, *row] for label, row in zip(table.index, table.to_numpy(), strict=True)]
    print(f"\n### {title}\n")
    print("\n".join("| " + " | ".join(map(str, line)) + " |" for line in lines), flush=True)


def main(*studies):
    """Run the studies named on the command line, or all of them."""
    for study in studies:
        if study.__name__ in sys.argv[1:] or len(sys.argv) == 1:
            study()
