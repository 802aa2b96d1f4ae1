"""Coverage of the figures about the true values: their sd, a share, a slope, a chosen set."""

from itertools import product

import numpy as np
import pandas as pd
import statsmodels.formula.api as smf
from study import main, repeat, show

import ebformula as ebf

RELIABILITY = {"high": 0.8, "low": 0.2}
THRESHOLD, SLOPE = 0.8, 0.7
SHAPES = {
    "normal": lambda rng, n: rng.normal(size=n),
    "t5": lambda rng, n: rng.standard_t(5, n) * 0.6**0.5,
    "skewed": lambda rng, n: (rng.gamma(2, size=n) - 2) / 2**0.5,
    "two groups": lambda rng, n: 0.9 * rng.choice([-1, 1], n) + 0.19**0.5 * rng.normal(size=n),
}


def effects(rng, n, shape, dependent):
    """True values of variance 1, and the score of log se, with which their correlation is 0.6."""
    score, own = rng.normal(size=n), SHAPES[shape](rng, n)
    if dependent:
        own = 0.6 * score + 0.8 * own * np.exp(0.2 * score - 0.04)
    return own, score


def draw(seed, n, reliability, dependent, shape, spread=0.4):
    rng = np.random.default_rng(seed)
    truth, score = effects(rng, n, shape, dependent)
    noise = 1 / RELIABILITY[reliability] - 1
    se, w = noise**0.5 * np.exp(spread * score - spread**2), 0.4 * truth + rng.normal(size=n)
    y = 1 + SLOPE * truth + 0.5 * w + rng.normal(size=n)
    return pd.DataFrame({"z": rng.normal(truth, se), "se": se, "w": w, "y": y, "truth": truth})


def score(results, truths):
    """Whether each interval covers, given the true mean, sd and share."""
    mean, sd, threshold, share = truths
    spread, second = results.distribution(), results.regress("y ~ effect + w")
    table = spread.summary_frame(threshold).iloc[[0, 1, -1]]
    inside = (table.ci_lower <= [mean, sd, share]) & (table.ci_upper >= [mean, sd, share])
    low, high = second.conf_int().loc["effect"]
    covered = dict(zip(["mean", "sd", "share"], inside, strict=True))
    return covered | {"slope": low <= SLOPE <= high, "called weak": spread.weak or second.weak}


def percentages(found):
    return {name: f"{100 * x.mean():.1f}" for name, x in found.items()}


def trial(seed, share, *design):
    return score(ebf.eb("z ~ 1 | se", draw(seed, *design)).fit(), (0, 1, THRESHOLD, share))


def cells(shape, count, spread=0.4):
    found = {}
    for n, reliability, dependent in product((200, 2000), RELIABILITY, (False, True)):
        many = effects(np.random.default_rng(0), 4_000_000, shape, dependent)[0]
        design = float(np.mean(many > THRESHOLD)), n, reliability, dependent, shape, spread
        label = f"{n:,}, {reliability}, {'yes' if dependent else 'no'}"
        found[label] = repeat(trial, count, *design)
    return found


def normal():
    rows = {label: percentages(found) for label, found in cells("normal", 1000).items()}
    show("Coverage in percent, with normal effects", rows, "n, reliability, tied to precision")


def others():
    rows = {}
    cases = {shape: (shape, 100) for shape in list(SHAPES)[1:]}
    for name, case in (cases | {"se over three orders": ("normal", 100, 1.5)}).items():
        rows[name] = percentages(pd.concat(cells(*case).values()))
    for kind in ("estimated", "counts", "groups", "cov(V)"):
        rows[kind] = percentages(repeat(messy, 400, kind))
    show("Coverage in percent, on other data", rows, "data")


def messy(seed, kind, n=300):
    """Effects that rise with the sample size, under each way of giving the errors."""
    rng = np.random.default_rng(seed)
    truth, size = effects(rng, n, "normal", dependent=True)
    data = pd.DataFrame({"n": np.round(np.exp(1.5 + 0.5 * size)) + 1, "g": np.arange(n) // 5})
    many = effects(np.random.default_rng(0), 400_000, "normal", dependent=True)[0]
    V = np.kron(np.eye(n // 20), 0.5 * np.eye(20) + 0.5)  # noqa: F841
    if kind == "estimated":
        data["z"] = rng.normal(truth, 2 / np.sqrt(data.n))
        data["sd"] = 2 * np.sqrt(rng.chisquare(data.n - 1) / (data.n - 1))
    elif kind == "counts":
        truth, many = np.exp(0.5 * truth), np.exp(0.5 * many)
        data["z"] = rng.poisson(data.n * truth)
    elif kind == "groups":
        truth, many = truth + rng.normal(0, 0.5, n // 5)[data.g], None
        data["z"] = rng.normal(truth, 2 / np.sqrt(data.n))
    else:
        data["z"] = truth + 0.5**0.5 * (rng.normal(size=n) + rng.normal(size=n // 20).repeat(20))
    data["w"] = 0.4 * truth + rng.normal(size=n)
    data["y"] = 1 + SLOPE * truth + 0.5 * data.w + rng.normal(size=n)
    formula = {
        "estimated": "z ~ 1 | sd/sqrt(n)",
        "counts": "z ~ 1 | exposure(n)",
        "groups": "z ~ (1|g) | 2/sqrt(n)",
        "cov(V)": "z ~ 1 | cov(V)",
    }[kind]
    # With groups, the figures are for these units.
    many = truth if many is None else many
    truths = many.mean(), many.std(), THRESHOLD, np.mean(many > THRESHOLD)
    return score(ebf.eb(formula, data).fit(), truths)


def naive_trial(seed, reliability):
    data = draw(seed, 2000, reliability, True, "normal")
    results = ebf.eb("z ~ 1 | se", data).fit()
    found = {"`regress`": results.regress("y ~ effect + w", data)}
    for name, values in [("direct", data.z), ("shrunken", results.fittedvalues)]:
        found[name] = smf.ols("y ~ effect + w", data.assign(effect=values)).fit(cov_type="HC1")
    return {
        (name, figure): value
        for name, fit in found.items()
        for figure, value in [
            ("slope", fit.params["effect"]),
            ("coverage", np.prod(fit.conf_int().loc["effect"] - SLOPE) < 0),
        ]
    }


def naive():
    rows = {}
    for reliability in RELIABILITY:
        for (name, figure), values in repeat(naive_trial, 1000, reliability).items():
            rows.setdefault(name, {})[f"{figure}, {reliability} reliability"] = (
                f"{values.mean():.2f}"
            )
    show("Three regressions, where the true slope is 0.7", rows, "on")


def chosen_trial(seed, n, reliability):
    data = draw(seed, n, reliability, False, "normal")
    results = ebf.eb("z ~ 1 | se", data).fit()
    best, chance = results.expected_value(0.1), results.prob_top(0.1)
    truth = data.truth[results.fittedvalues.nlargest(int(best.units)).index].mean()
    likely = chance > 0.5
    return {
        "direct less true": best.direct - truth,
        "estimate less true": best.estimate - truth,
        "coverage": best.ci_lower <= truth <= best.ci_upper,
        "stated": chance[likely].sum(),
        "actual": (data.truth.rank(ascending=False)[likely] <= n / 10).sum(),
    }


def chosen():
    rows = {}
    for n, reliability in product((200, 2000), RELIABILITY):
        found = repeat(chosen_trial, 100_000 // (n + 200), n, reliability).mean()
        rows[f"{n:,}, {reliability}"] = {
            **{name: f"{x:.2f}" for name, x in found.iloc[:3].items()},
            "likely ones in it / stated": f"{found.actual / found.stated:.2f}",
        }
    show("The tenth with the highest estimates", rows, "n, reliability")


if __name__ == "__main__":
    main(normal, others, naive, chosen)
