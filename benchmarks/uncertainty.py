"""Is the stated uncertainty right? Risk, coverage, MSE and tests, against known truth."""

import itertools

import numpy as np
import pandas as pd
from study import METHODS, loss, main, repeat, show, with_se

import ebformula as ebf

EFFECTS = {
    "normal": lambda rng, v: rng.normal(size=len(v)),
    "t3": lambda rng, v: rng.standard_t(3, len(v)) / 3**0.5,
    "sparse": lambda rng, v: rng.normal(0, 3, len(v)) * (rng.uniform(size=len(v)) < 0.1),
    "zero": lambda rng, v: 0 * v,
    "tiny": lambda rng, v: rng.normal(0, 0.05**0.5, len(v)),
    "by precision": lambda rng, v: 2 * v,
}


def draw(seed, n, effects):
    """σ² ~ U(0.1, 1), with one covariate."""
    rng = np.random.default_rng(seed)
    variance, x = rng.uniform(0.1, 1, n), rng.normal(size=n)
    spread = (
        EFFECTS[effects](rng, variance) if effects in EFFECTS else rng.normal(0, effects**0.5, n)
    )
    z = rng.normal(x + spread, variance**0.5)
    return pd.DataFrame({"z": z, "se": variance**0.5, "truth": x + spread, "x1": x})


def risk_trial(seed, example, n, covariates, methods):
    data = ebf.datasets.simulate_xkb(example, n, seed, covariates)
    model = ebf.eb("z ~ x1 + x2 | known(se)" if covariates else "z ~ 1 | known(se)", data)
    direct, errors = np.mean(data.se**2), data.z - data.truth
    signal = data.truth - data.filter(like="x").sum(axis=1)
    # These two have mean zero exactly, and account for most of the noise in estimate − loss.
    row = {
        "square": np.mean(errors**2) - direct,
        "product": np.mean(errors * (signal - signal.mean())),
    }
    for method in methods:
        results = model.fit(method)
        risk, true = results.risk(reps=10, seed=seed), loss(results, data.truth)
        row[method, "risk"] = (risk.estimate - true) / direct
        row[method, "sure"] = (results.sure - true) / direct
        row[method, "se"] = risk.se / direct
    return row


def bias(trials, column):
    """The mean and its standard error, after regression on the two controls."""
    X = np.column_stack([np.ones(len(trials)), trials["square"], trials["product"]])
    coefficients, squares = np.linalg.lstsq(X, trials[column], rcond=None)[:2]
    return coefficients[0], np.sqrt(squares[0] / (len(X) - 3) / len(X))


def risk():
    found = []
    for example, n, covariates in itertools.product(range(1, 7), (50, 500), (0, 2)):
        # With covariates these two train the boosted learner, so they get fewer cells.
        costly = covariates and (example, n) not in [(1, 50), (3, 50), (1, 500)]
        methods = METHODS[:-2] if costly else METHODS
        trials = repeat(risk_trial, 200 if n == 50 else 40, example, n, covariates, methods)
        for method in methods:
            mean, se = bias(trials, (method, "risk"))
            cell = f"{example}, {n}, {covariates}"
            spread = np.sqrt(
                np.mean(trials[method, "se"] ** 2) / np.mean(trials[method, "risk"] ** 2)
            )
            found.append(
                (method, example, n, cell, mean, se, bias(trials, (method, "sure"))[0], spread)
            )
    table = pd.DataFrame(
        found, columns=["method", "example", "n", "cell", "bias", "se", "sure", "spread"]
    )
    rows = {}
    for method, own in table.groupby("method", sort=False):
        normal, uniform = own[own.example < 6], own[own.example == 6]
        worst = normal.loc[normal.bias.abs().idxmax()]
        over = (normal.bias.abs() > 0.03 + 2 * normal.se).sum()
        rows[method] = {
            "mean, n = 50": f"{100 * normal[normal.n == 50].bias.mean():+.1f}",
            "mean, n = 500": f"{100 * normal[normal.n == 500].bias.mean():+.1f}",
            "worst cell": f"{100 * worst.bias:+.1f} ({100 * worst.se:.1f})",
            "cells over 3 + 2 se": f"{over} of {len(normal)}",
            "plug-in SURE, worst": f"{100 * normal.sure[normal.sure.abs().idxmax()]:+.1f}",
            "uniform errors, worst": f"{100 * uniform.bias[uniform.bias.abs().idxmax()]:+.1f}",
            "stated se / actual": f"{normal.spread.mean():.2f}",
        }
    show("Bias of the risk estimate, in percent of the direct risk", rows, "method")


def coverage_trial(seed, n, effects, formula, methods):
    data = draw(seed, n, effects)
    if "x1" not in formula:
        data[["z", "truth"]] = data[["z", "truth"]].sub(data.x1, axis=0)
    model, row = ebf.eb(formula, data), {}
    for method in methods:
        # summary_frame's intervals, without the bootstrap that its MSE column needs.
        low, high = model.fit(method)._estimates.interval(0.05, "robust")
        row[method] = np.mean((low <= data.truth) & (data.truth <= high))
        row[method, "length"] = np.mean(high - low) / (3.92 * data.se.mean())
    return row


def coverage():
    for n, count in [(30, 100), (300, 25)]:
        rows = {method: {} for method in METHODS}
        errors, lengths = [], []
        for effects in EFFECTS:
            plain = repeat(coverage_trial, count, n, effects, "z ~ 1 | known(se)", METHODS)
            methods = METHODS if effects in ("normal", "by precision") else METHODS[:-2]
            sloped = repeat(coverage_trial, count, n, effects, "z ~ x1 | known(se)", methods)
            for method in METHODS:
                worse = min((t[method] for t in (plain, sloped) if method in t), key=np.mean)
                rows[method][effects] = f"{100 * worse.mean():.1f}"
                errors.append(worse.sem())
            lengths.append(f"{plain['reml', 'length'].mean():.2f}")
        rows["length, `reml` / direct"] = dict(zip(EFFECTS, lengths, strict=True))
        show(
            f"Coverage in percent, n = {n} (Monte Carlo se at most {100 * max(errors):.1f})",
            rows,
            "method",
        )


def length_trial(seed, spread):
    data = draw(seed, 3000, spread)
    frame = ebf.eb("z ~ x1 | se", data).fit().summary_frame()
    oracle = 3.92 * np.sqrt(spread * data.se**2 / (spread + data.se**2))
    covered = data.truth.between(frame.ci_lower, frame.ci_upper).mean()
    return {
        "length / oracle's": (frame.ci_upper - frame.ci_lower).mean() / oracle.mean(),
        "coverage": covered,
    }


def length():
    rows = {
        A: repeat(length_trial, 100, A).apply(with_se).to_dict() for A in (0.05, 0.25, 1.0, 4.0)
    }
    show("REML's intervals under normal effects, n = 3,000", rows, "A")


def mse_trial(seed, spread):
    data, row = draw(seed, 50, spread), {}
    data[["z", "truth"]] = data[["z", "truth"]].sub(data.x1, axis=0)
    for method in METHODS:
        results = ebf.eb("z ~ 1 | se", data).fit(method)
        row[method, "true"], row[method, "mse"] = loss(results, data.truth), results.mse.mean()
        row[method, "bootstrap_mse"] = results.bootstrap_mse(reps=20, seed=seed).mean()
    return row


def mse():
    rows = {method: {} for method in METHODS}
    for spread in (1.0, 0.25, 0.0):
        trials = repeat(mse_trial, 400, spread)
        for method, kind in itertools.product(METHODS, ["mse", "bootstrap_mse"]):
            stated, true = trials[method, kind], trials[method, "true"]
            ratio = stated.mean() / true.mean()
            rows[method][f"`{kind}`, A = {spread:g}"] = with_se(
                ratio + (stated - ratio * true) / true.mean(), ".2f"
            )
    show("Stated over true MSE, n = 50", rows, "method")


def slope_trial(seed, n, methods):
    model, row = ebf.eb("z ~ x1 | se", draw(seed, n, 0.5)), {}
    for method in methods:
        results = model.fit(method)
        row[method], row[method, "se"] = results.params["x1"] - 1, results.bse["x1"]
    return row


def coefficients():
    methods = [
        "reml",
        "james-stein",
        "sure1",
        "sure2",
        "monm",
        "mon",
        "hb",
        "student",
        "spike-slab",
    ]
    rows = {method: {} for method in methods}
    for n in (50, 500):
        trials = repeat(slope_trial, 1000, n, methods)
        for method in methods:
            error, se = trials[method], trials[method, "se"]
            rows[method][f"stated / actual, n = {n}"] = (
                f"{np.sqrt(np.mean(se**2) / np.mean(error**2)):.2f}"
            )
            rows[method][f"coverage, n = {n}"] = f"{np.mean(error.abs() < 1.96 * se):.3f}"
    show("Standard errors of a slope", rows, "method")


def precision_trial(seed, example, n):
    results = ebf.eb("z ~ 1 | se", ebf.datasets.simulate_xkb(example, n, seed)).fit("reml")
    return {"rejects": results.precision_test.pvalue < 0.05}


def precision():
    rows = {
        example: {
            f"n = {n}": with_se(repeat(precision_trial, 4000, example, n).rejects)
            for n in (50, 500)
        }
        for example in (1, 3)
    }
    show("How often the precision test rejects at 5%", rows, "simulation")


if __name__ == "__main__":
    main(risk, coverage, length, mse, coefficients, precision)
