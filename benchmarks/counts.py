"""Counts: is the stated uncertainty right, and how fast is the exact fit? The peers need R."""

import itertools
import subprocess
import tempfile
import tracemalloc
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from speed import seconds
from study import loss, main, repeat, show

import ebformula as ebf

LOG_SD = 0.5
TRUTHS = {
    "log-normal": lambda rng, n: rng.lognormal(-(LOG_SD**2) / 2, LOG_SD, n),
    # A gamma variable of this shape has the same standard deviation of its log.
    "gamma": lambda rng, n: rng.gamma(4.48, 1 / 4.48, n),
}


def draw(seed, family, truth, events, n):
    """Sizes vary by a factor of about three. A binomial rate is 5% on average."""
    rng = np.random.default_rng(seed)
    size, rate = events * rng.lognormal(-0.125, 0.5, n), TRUTHS[truth](rng, n)
    if family == "Poisson":
        return ebf.EBModel(rng.poisson(size * rate), exposure=size), rate
    trials, rate = np.ceil(20 * size).astype(int), rate / 20
    return ebf.EBModel(rng.binomial(trials, rate), trials=trials), rate


def trial(seed, method, *cell):
    model, truth = draw(seed, *cell)
    results = model.fit(method)
    frame, risk = results.summary_frame(), results.risk(reps=6, seed=seed)
    direct = np.mean((frame.direct - truth) ** 2)
    return {
        "true": loss(results, truth),
        "stated": frame.mse.mean(),
        "covered": np.mean((frame.ci_lower <= truth) & (truth <= frame.ci_upper)),
        "bias": risk.estimate - loss(results, truth),
        "direct": direct,
        "control": risk.direct - direct,  # its mean is zero, and it carries most of the noise
    }


def figures(trials):
    slope = np.polyfit(trials.control, trials.bias, 1)[0]
    bias = (trials.bias - slope * trials.control) / trials.direct.mean()
    return {
        "stated": trials.stated.mean() / trials.true.mean(),
        "covered": trials.covered.mean(),
        "bias": bias.mean(),
        "past": abs(bias.mean()) > 0.03 + 2 * bias.sem(),
    }


def ranges(cells):
    return {
        "stated / true MSE": f"{cells.stated.min():.2f} to {cells.stated.max():.2f}",
        "least coverage": f"{cells.covered.min():.3f}",
        "largest risk bias / direct": f"{cells.bias[cells.bias.abs().idxmax()]:+.3f}",
        "cells past 3% + 2 se": f"{cells.past.sum()} of {len(cells)}",
    }


def uncertainty():
    rows = {}
    for events, n in itertools.product((0.2, 2, 20, 200), (50, 500)):
        cells = [
            figures(repeat(trial, 500 if n == 50 else 200, "default", family, truth, events, n))
            for family, truth in itertools.product(["Poisson", "binomial"], TRUTHS)
        ]
        rows[f"{events:g}, {n}"] = ranges(pd.DataFrame(cells))
    show("The default, over two likelihoods and two truths", rows, "events a unit, n")


def methods():
    rows = {}
    for method in ("ml", "amrl", "fh", "sure2", "monm", "hb", "npmle", "crossfit", "auto"):
        cells = [
            figures(repeat(trial, 100, method, family, "gamma", events, 100))
            for family, events in itertools.product(["Poisson", "binomial"], (2, 20))
        ]
        rows[method] = ranges(pd.DataFrame(cells))
    show("Other methods, at 2 and 20 events a unit and n = 100", rows, "method")


GLMER = """
suppressMessages(library(lme4)); d <- read.csv("{}"); d$id <- factor(seq_len(nrow(d)))
fit <- function() glmer(y ~ x + offset(log(E)) + (1 | id), d, poisson, nAGQ = 9)
times <- replicate({}, system.time(suppressWarnings(fit()))[["elapsed"]])
cat(median(times))
"""


def deaths(n):
    rng = np.random.default_rng(n)
    x, exposure = rng.normal(size=n), rng.lognormal(1, 1, n)
    y = rng.poisson(exposure * np.exp(rng.normal(0.3 * x, 0.4)))
    return pd.DataFrame({"y": y, "x": x, "E": exposure})


def speed():
    import gpboost

    def laplace(data):
        model = gpboost.GPModel(group_data=np.arange(len(data)), likelihood="poisson")
        model.fit(data.y, np.c_[np.ones(len(data)), data.x], offset=np.log(data.E).to_numpy())

    def by_formula(data):
        return ebf.eb("y ~ x | exposure(E)", data).fit("ml").fittedvalues

    def from_arrays(y, X, exposure):
        return ebf.EBModel(y, X, exposure=exposure).fit("ml").fittedvalues

    rows = {}
    for n in (50, 3000, 100_000):
        data = deaths(n)
        with tempfile.TemporaryDirectory() as folder:
            data.to_csv(path := Path(folder) / "data.csv")
            script = GLMER.format(path, 1 if n > 3000 else 5)
            glmer = float(subprocess.check_output(["Rscript", "-e", script]))
        arrays = data.y.to_numpy(float), np.c_[np.ones(n), data.x], data.E.to_numpy()
        ours = seconds(partial(by_formula, data))
        rows[f"{n:,}"] = {
            "formula": f"{1e3 * ours:.1f} ms",
            "arrays": f"{1e3 * seconds(partial(from_arrays, *arrays)):.1f} ms",
            "`glmer` / formula": f"{glmer / ours:.1f}",
            "GPBoost / formula": f"{seconds(partial(laplace, data)) / ours:.1f}",
        }
    show("A Poisson fit by `ml`, with estimates", rows, "n")
    data = deaths(1_000_000)
    taken = seconds(partial(by_formula, data))
    tracemalloc.start()
    ebf.eb("y ~ x | exposure(E)", data).fit().summary_frame()
    peak = f"{tracemalloc.get_traced_memory()[1] / 1e6:.0f} MB"
    show("A million rows", {"": {"fit": f"{taken:.2f} s", "peak, with `summary_frame()`": peak}})


if __name__ == "__main__":
    main(uncertainty, methods, speed)
