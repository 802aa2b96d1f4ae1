"""How accurate are the SURE rules and `auto`? Simulations, and the batting data."""

import numpy as np
from scipy.optimize import isotonic_regression, minimize_scalar
from study import loss, main, repeat, show, with_se

import ebformula as ebf

RIVALS = ["reml", "sure1", "sure2", "monm", "mon"]


def oracle_loss(data, method):
    """The least loss that any rule of the method's class attains, knowing the truth."""
    order = np.argsort(data.se.to_numpy())
    z, variance, truth = (column.to_numpy()[order] for column in (data.z, data.se**2, data.truth))
    errors = z - truth

    def parametric(log_spread):
        b = variance / (np.exp(log_spread) + variance)
        centre = z.mean() if method == "sure1" else b @ (b * z - errors) / (b @ b)
        return np.mean((errors - b * (z - centre)) ** 2)

    def monotone(centre):
        residuals = z - centre
        b = isotonic_regression(errors / residuals, weights=residuals**2).x.clip(0, 1)
        return np.mean((errors - b * residuals) ** 2)

    if method == "monm":
        return monotone(z.mean())
    function, grid = (
        (monotone, np.linspace(-1, 2, 31)) if method == "mon" else (parametric, np.arange(-12.0, 6))
    )
    best, step = min(grid, key=function), grid[1] - grid[0]
    return minimize_scalar(function, bounds=(best - step, best + step)).fun


def oracle_trial(seed, example, n):
    data = ebf.datasets.simulate_xkb(example, n, seed)
    model = ebf.eb("z ~ 1 | known(se)", data)
    return {m: loss(model.fit(m), data.truth) - oracle_loss(data, m) for m in RIVALS[1:]}


def oracle():
    rows = {
        f"{example}, {n:,}": {
            m: f"{x:.5f}" for m, x in repeat(oracle_trial, 60, example, n).mean().items()
        }
        for example in (1, 3)
        for n in (100, 1000, 10_000)
    }
    show("Loss above the oracle of each rule's class", rows, "simulation, n")


def auto_trial(seed, example):
    data = ebf.datasets.simulate_xkb(example, 500, seed)
    model = ebf.eb("z ~ 1 | known(se)", data)
    return {method: loss(model.fit(method), data.truth) for method in [*RIVALS, "auto"]}


def auto():
    rows = {}
    for example in range(1, 7):
        trials = repeat(auto_trial, 200, example)
        best = trials[trials[RIVALS].mean().idxmin()]
        ratio = trials.auto.mean() / best.mean()
        rows[example] = {method: f"{risk:.4f}" for method, risk in trials.mean().items()}
        rows[example]["auto / best"] = with_se(ratio + (trials.auto - ratio * best) / best.mean())
    show("Risk at n = 500", rows, "simulation")


def batting():
    players = ebf.datasets.fetch_batting()
    groups = {
        "all": players,
        "non-pitchers": players[~players.pitcher],
        "pitchers": players[players.pitcher],
    }

    def ratio(method, data):
        shrunken = ebf.eb("z ~ 1 | known(se)", data).fit(method).fittedvalues
        ours, direct = (
            ((data.later_z - x) ** 2 - data.later_se**2).sum() for x in (shrunken, data.z)
        )
        return f"{ours / direct:.3f}"

    rows = {
        method: {name: ratio(method, data) for name, data in groups.items()}
        for method in ["mm", "ml", "james-stein", *RIVALS, "hb", "npmle", "auto"]
    }
    show("Batting, 2005: total squared error over the direct estimates'", rows, "`z ~ 1`")


if __name__ == "__main__":
    main(oracle, auto, batting)
