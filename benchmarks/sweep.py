"""No catastrophes: sizes × spreads of se × laws of the effects × transforms, with known truth."""

import itertools

import numpy as np
import pandas as pd
from scipy.special import expit
from study import METHODS, main, repeat, show

import ebformula as ebf

# The median standard error is 1.
EFFECTS = {
    "normal": lambda rng, se: rng.normal(size=len(se)),
    "heavy": lambda rng, se: rng.standard_t(3, len(se)) / 3**0.5,
    "sparse": lambda rng, se: rng.normal(0, 3, len(se)) * (rng.uniform(size=len(se)) < 0.1),
    "skewed": lambda rng, se: rng.exponential(size=len(se)),
    "zero": lambda rng, se: 0 * se,
    "growing": lambda rng, se: rng.normal(0, 2 * se),
    "outliers": lambda rng, se: rng.normal(0, 0.5, len(se)) + 20 * (np.arange(len(se)) % 100 == 0),
}
# The way back from the fitted scale, and its slope.
TRANSFORMS = {
    None: (lambda t: t, np.ones_like),
    "log": (np.exp, np.exp),
    "logit": (expit, lambda t: expit(t) * expit(-t)),
}
DRAWS = {10: 100, 50: 40, 300: 12, 5000: 3}
ORDERS = (0, 1, 3, 6)


def draw(seed, n, orders, effects, transform):
    """A model, and the truth. Under a transform the largest se is 0.4 on the fitted scale."""
    rng, (inverse, slope) = np.random.default_rng(seed), TRANSFORMS[transform]
    se = 10 ** (orders * rng.uniform(-0.5, 0.5, n))
    truth, unit = EFFECTS[effects](rng, se), 0.4 / 10 ** (orders / 2) if transform else 1
    z, se, truth = unit * rng.normal(truth, se), unit * se, unit * truth
    model = ebf.EBModel(inverse(z), se=se * slope(z), transform=transform)
    return model, pd.DataFrame({"z": z, "se": se, "effect": truth, "truth": inverse(truth)})


def default_trial(seed, *cell):
    (model, data), row = draw(seed, *cell), {}
    for method in ("default", "auto"):
        frame = model.fit(method).summary_frame()
        row[method] = np.mean((frame.estimate - data.truth) ** 2)
        row[method + " covers"] = data.truth.between(frame.ci_lower, frame.ci_upper).mean()
    return row | {"direct": np.mean((frame.direct - data.truth) ** 2)}


def judge(trials):
    """Each figure, and by how many standard errors it is past its limit."""
    direct = trials.direct.mean()
    gaps = {
        "`fit()` / direct": (trials.default - 1.05 * trials.direct, trials.default.mean() / direct),
        "`auto` / direct": (trials.auto - 1.05 * trials.direct, trials.auto.mean() / direct),
        "`auto` / (1.15 `fit()` + 0.02 direct)": (
            trials.auto - (allowed := 1.15 * trials.default + 0.02 * trials.direct),
            trials.auto.mean() / allowed.mean(),
        ),
        "`fit()`'s miss rate": (
            0.935 - trials["default covers"],
            1 - trials["default covers"].mean(),
        ),
        "`auto`'s miss rate": (0.935 - trials["auto covers"], 1 - trials["auto covers"].mean()),
    }
    return {k: (x, gap.mean() / max(gap.sem(), 1e-300)) for k, (gap, x) in gaps.items()}


def cells():
    for n, orders, effects, transform in itertools.product(DRAWS, ORDERS, EFFECTS, TRANSFORMS):
        if transform is None or (n in (10, 300) and orders == 1) or (n == 50 and orders == 3):
            yield n, orders, effects, transform


def defaults():
    found = {}
    for cell in cells():
        found[cell] = judge(repeat(default_trial, DRAWS[cell[0]], *cell))
        if failed := {k: f"{x:.3f}" for k, (x, past) in found[cell].items() if past > 2}:
            print(cell, failed, flush=True)
    for title, wanted in [("All other cells", False), ("Growing effects at n = 10", True)]:
        own = {c: x for c, x in found.items() if (c[0] == 10 and c[2] == "growing") == wanted}
        rows = {}
        for figure in next(iter(own.values())):
            worst = max(own, key=lambda cell: own[cell][figure][0])
            rows[figure] = {
                "worst": f"{own[worst][figure][0]:.3f}",
                "in n, orders, effects, transform": ", ".join(map(str, worst)),
                "cells past the limit": sum(x[figure][1] > 2 for x in own.values()),
            }
        show(f"{title} ({len(own)})", rows)


def bounds_trial(seed, *cell):
    """The largest MSE over σ² + A, and how far beyond z and the prior means any estimate lies."""
    (model, data), row = draw(seed, *cell), {}
    for method in METHODS:
        results = model.fit(method)
        frame, parts = results.summary_frame(), results._estimates.analysis.fitted
        A = np.maximum(parts.normal_posterior.A[0], data.effect.var())
        row[method, "mse"] = np.max(parts.mse[0] / (data.se**2 + A))
        low, high = np.quantile(frame[["direct", "prior_mean"]], [0, 1])
        row[method, "range"] = max(low - frame.estimate.min(), frame.estimate.max() - high) / (
            high - low
        )
    return row


def bounds():
    small = [cell for cell in cells() if cell[0] <= 50]
    found = pd.concat([repeat(bounds_trial, 2, *cell) for cell in small])
    rows = {
        method: {
            "largest MSE / (σ² + A)": f"{found[method, 'mse'].max():.1f}",
            "data sets above 10": (found[method, "mse"] > 10).sum(),
            "overshoot / range": f"{found[method, 'range'].max():.3f}",
        }
        for method in METHODS
    }
    show(f"Every method, on {len(found)} data sets", rows, "method")


if __name__ == "__main__":
    main(defaults, bounds)
