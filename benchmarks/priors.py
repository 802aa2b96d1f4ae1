"""Beyond one normal prior: risk against the Bayes rule's, scale coefficients, and false signs."""

import numpy as np
import pandas as pd
from scipy import special, stats
from study import loss, main, repeat, show, with_se

import ebformula as ebf

N = 5000
_GRID = np.sinh(np.linspace(-5.5, 5.5, 2001))
_NULL = np.arange(len(_GRID)) == len(_GRID) // 2


def _on_grid(density):
    mass = density * np.gradient(_GRID)
    return mass / mass.sum()


# Each prior as atoms and their weights, finely enough that the Bayes rule is a weighted mean.
PRIORS = {
    "two-point": (np.array([-1.0, 1.0]), np.array([0.5, 0.5])),
    "t3": (_GRID, _on_grid(stats.t(3, scale=3**-0.5).pdf(_GRID))),
    "90% null": (_GRID, 0.9 * _NULL + 0.1 * _on_grid(stats.norm(0, 3).pdf(_GRID))),
    "normal": (_GRID, _on_grid(stats.norm.pdf(_GRID))),
    "all null": (np.zeros(1), np.ones(1)),
}


def draw(seed, prior, n):
    rng, (atoms, weights) = np.random.default_rng(seed), PRIORS[prior]
    se, truth = np.sqrt(rng.uniform(0.1, 1, n)), rng.choice(atoms, n, p=weights)
    return pd.DataFrame({"z": rng.normal(truth, se), "se": se, "truth": truth})


def npmle_trial(seed, prior):
    data, (atoms, weights) = draw(seed, prior, N), PRIORS[prior]
    joint = weights * np.exp(
        -(((data[["z"]].to_numpy() - atoms) / data[["se"]].to_numpy()) ** 2) / 2
    )
    model, bayes = ebf.eb("z ~ 1 | se", data), joint @ atoms / joint.sum(axis=1)
    losses = {method: loss(model.fit(method), data.truth) for method in ("reml", "npmle", "auto")}
    return {"Bayes": np.mean((bayes - data.truth) ** 2)} | losses


def npmle():
    rows = {}
    for prior in list(PRIORS)[:4]:
        trials = repeat(npmle_trial, 60, prior)
        rows[prior] = {name: f"{risk:.4f}" for name, risk in trials.mean().items()}
        gain, gap = trials.reml - trials.npmle, trials.reml - trials.Bayes
        if prior == "normal":
            rows[prior]["npmle / reml"] = with_se(trials.npmle / trials.reml)
        else:
            closed = gain.mean() / gap.mean()
            rows[prior]["gap closed"] = with_se(closed + (gain - closed * gap) / gap.mean())
    show("Risk at n = 5,000", rows, "effects")


def scale_trial(seed, method):
    rng = np.random.default_rng(seed)
    variance, w = rng.uniform(0.1, 1, N), rng.normal(size=N)
    spread, null = (np.exp(w), 0 * w) if method == "reml" else (9.0, special.expit(1.5 + w))
    truth = rng.normal(0, np.sqrt(spread), N) * (rng.uniform(size=N) >= null)
    z = rng.normal(truth, np.sqrt(variance))
    slab = (1 - null) * stats.norm.pdf(z, 0, np.sqrt(spread + variance))
    bayes = (
        z
        * spread
        / (spread + variance)
        * slab
        / (slab + null * stats.norm.pdf(z, 0, variance**0.5))
    )
    results = ebf.eb("z ~ 1 | sqrt(v)", {"z": z, "v": variance, "w": w}, scale="~ w").fit(method)
    ratio = loss(results, truth) / np.mean((bayes - truth) ** 2)
    return {"slope": results.scale_params["w"], "se": results.scale_bse["w"], "ratio": ratio}


def scale():
    rows = {}
    for method in ("reml", "spike-slab"):
        trials = repeat(scale_trial, 500, method)
        rows[method] = {
            "mean estimate": with_se(trials.slope),
            "its sd": f"{trials.slope.std():.4f}",
            "stated se": f"{trials.se.mean():.4f}",
            "95% coverage": f"{np.mean((trials.slope - 1).abs() < 1.96 * trials.se):.3f}",
            "risk / Bayes": with_se(trials.ratio, ".4f"),
        }
    show("A scale coefficient of 1, at n = 5,000", rows, "method")


def sign_trial(seed, method, prior, n):
    data = draw(seed, prior, n)
    found = ebf.eb("z ~ 1 | se", data).fit(method).discoveries(0.1)
    wrong = np.sum(found.sign != np.sign(data.truth[found.index]))
    return {"rate": wrong / max(len(found), 1), "share": len(found) / n}


def signs():
    cases = [(method, "normal") for method in ("reml", "hb", "npmle", "spike-slab")]
    cases += [(method, "90% null") for method in ("npmle", "spike-slab")]
    cases += [("npmle", "two-point"), ("npmle", "t3")]
    cases += [(method, "all null") for method in ("reml", "hb", "npmle", "spike-slab")]
    rows = {}
    for method, prior in cases:
        row = rows[f"`{method}`, {prior}"] = {}
        for n in (50, 500, N):
            trials = repeat(sign_trial, 100 if n == N else 400, method, prior, n)
            row[f"rate, n = {n:,}"] = with_se(trials.rate)
        row["share declared, n = 5,000"] = f"{trials.share.mean():.3f}"
    show("The false sign rate of `discoveries(0.1)`", rows, "method, effects")


SHIFTED = {
    "normal": lambda rng, n: rng.normal(-0.05, 0.5, n),
    "0.3·t₃ − 0.05": lambda rng, n: 0.3 * rng.standard_t(3, n) - 0.05,
    "t₃": lambda rng, n: rng.standard_t(3, n),
    "90% null": lambda rng, n: rng.normal(0, 1.5, n) * (rng.uniform(size=n) < 0.1),
    "60% null": lambda rng, n: rng.normal(0, 1, n) * (rng.uniform(size=n) < 0.4),
}


def winners_trial(seed, effects, n):
    rng = np.random.default_rng(seed)
    se, truth = rng.uniform(0.3, 0.9, n), SHIFTED[effects](rng, n)
    chance = ebf.EBModel(rng.normal(truth, se), se=se).fit("npmle").prob_above(0)
    sure = chance > 0.95
    return {
        "count": sure.sum(),
        "wrong": np.sum(truth[sure] <= 0),
        "stated": np.sum(1 - chance[sure]),
    }


def winners():
    rows = {effects: {} for effects in SHIFTED}
    for effects, row in rows.items():
        for n in (200, 2000):
            total = repeat(winners_trial, 400 if n == 200 else 150, effects, n).sum()
            wrong, stated = total[["wrong", "stated"]] / total["count"]
            row[f"n = {n:,}"] = f"{wrong:.1%} ({stated:.1%})"
    show("Wrong among `npmle`'s `prob_above(0) > 0.95`, with the stated share", rows, "effects")


def student_trial(seed, spread):
    rng = np.random.default_rng(seed)
    se, truth = np.sqrt(rng.uniform(0.1, 1, 300)), rng.normal(0, spread**0.5, 300)
    model = ebf.EBModel(rng.normal(truth, se), se=se)
    return {method: loss(model.fit(method), truth) for method in ("student", "reml")}


def student():
    trials = {f"A = {A:g}": repeat(student_trial, 400, A) for A in (0.1, 0.25, 1, 4)}
    row = {label: f"{x.student.mean() / x.reml.mean():.3f}" for label, x in trials.items()}
    show("Normal effects, n = 300", {"`student` / `reml`": row})


if __name__ == "__main__":
    main(npmle, scale, signs, winners, student)
