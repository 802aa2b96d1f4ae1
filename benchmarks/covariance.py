"""Correlated errors: firms that few workers move between, and a covariate from the same survey."""

import numpy as np
import pandas as pd
import pyfixest
from study import main, repeat, show, with_se

import ebformula as ebf

FIRMS = 80


def scores(results, truth, rows=slice(None)):
    frame = results.summary_frame().iloc[rows]
    return {
        "true": np.mean((frame.estimate - truth) ** 2),
        "stated": frame.mse.mean(),
        "covered": np.mean((frame.ci_lower <= truth) & (truth <= frame.ci_upper)),
    }


def table(trials, names, baseline):
    return {
        name: {
            "error ratio": f"{trials[name, 'true'].mean() / baseline:.2f}",
            "stated / true": f"{trials[name, 'stated'].mean() / trials[name, 'true'].mean():.2f}",
            "coverage": with_se(trials[name, "covered"]),
        }
        for name in names
    }


def firms_trial(seed, movers):
    """Each firm sends so many workers to the next, on average. Each worker is seen twice."""
    rng = np.random.default_rng(seed)
    first = np.repeat(np.arange(FIRMS), 1 + rng.poisson(movers - 1, FIRMS))
    moves = np.column_stack([first, (first + 1) % FIRMS])
    # Five long moves, without which the firms would be a bare ring.
    firm = np.append(moves, rng.choice(FIRMS, 10, replace=False))
    worker, truth = np.arange(len(firm)) // 2, rng.normal(0, 0.2, FIRMS)
    wage = rng.normal(truth[firm] + rng.normal(0, 0.5, len(firm) // 2)[worker], 0.3)
    data = pd.DataFrame({"wage": wage, "firm": firm, "worker": worker})
    fitted = pyfixest.feols("wage ~ C(firm) | worker", data, vcov="iid")
    frame, V = ebf.effects_frame(fitted, "C(firm)", return_cov=True)
    truth, noise = truth - truth.mean(), np.linalg.eigvalsh(V)
    row = {"zero": np.mean(truth**2), "Bayes": np.mean(0.04 * noise / (0.04 + noise))}
    for errors in ["se", "cov(V)"]:
        found = scores(ebf.eb(f"effect ~ 1 | {errors}", frame).fit(), truth)
        row |= {(f"`{errors}`", name): x for name, x in found.items()}
    try:
        ebf.effects_frame(fitted, "C(firm)")
    except ebf.InputError:
        return row | {"refused": True}
    return row | {"refused": False}


def firms():
    rows = {}
    for movers in (2, 6):
        trials = repeat(firms_trial, 100, movers)
        found = table(trials, ["`se`", "`cov(V)`"], trials.zero.mean())
        found["`se`"]["refused"] = f"{trials.refused.mean():.0%}"
        found["the Bayes rule"] = {"error ratio": f"{trials.Bayes.mean() / trials.zero.mean():.2f}"}
        rows |= {f"{movers}, {name}": figures for name, figures in found.items()}
    show("Firms' effects, with the error over that of guessing zero", rows, "movers a firm, errors")


def survey_trial(seed, correlation):
    """150 schools of 4 to 25 pupils, whose own two scores have a correlation of 0.7."""
    rng = np.random.default_rng(seed)
    truth = 0.3 * rng.multivariate_normal([0, 0], [[1, correlation], [correlation, 1]], 150)
    school = np.repeat(np.arange(150), rng.integers(4, 26, 150))
    marks = truth[school] + rng.multivariate_normal([0, 0], [[1, 0.7], [0.7, 1]], len(school))
    data = pd.DataFrame(marks, columns=["math", "read"]).assign(school=school)
    alone = ebf.direct_estimates("math ~ 1", data, by="school")
    alone["read"] = data.groupby("school").read.mean()
    both, V = ebf.direct_estimates(["math ~ 1", "read ~ 1"], data, by="school", return_cov=True)  # noqa: RUF059
    fits = {
        name: scores(ebf.eb(f"estimate ~ {x} | estimated(se, n)", alone).fit(), truth[:, 0])
        for name, x in {"left out": "1", "a covariate": "read"}.items()
    }
    results = ebf.eb("estimate ~ outcome + (0 + outcome|school) | cov(V)", both).fit()
    fits["a second outcome"] = scores(results, truth[:, 0], slice(0, None, 2))
    return {(name, figure): x for name, found in fits.items() for figure, x in found.items()}


def survey():
    rows = {}
    for correlation in (0.0, 0.7, 0.95):
        trials = repeat(survey_trial, 100, correlation)
        names = ["left out", "a covariate", "a second outcome"]
        found = table(trials, names, trials["left out", "true"].mean())
        rows |= {f"{correlation:g}, {name}": figures for name, figures in found.items()}
    show("Mathematics, with reading from the same pupils", rows, "effects' correlation, reading")


if __name__ == "__main__":
    main(firms, survey)
