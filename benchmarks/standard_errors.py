"""Standard errors that were estimated, and the default's check of Var z = A + se²."""

import numpy as np
import pandas as pd
import statsmodels.formula.api as smf
from study import loss, main, published, repeat, show, with_se

import ebformula as ebf

UNITS = 300


def summarise(truth, samples):
    n = np.array([len(sample) for sample in samples])
    sd = [np.std(sample, ddof=1) if len(sample) > 1 else np.nan for sample in samples]
    return pd.DataFrame({"z": list(map(np.mean, samples)), "sd": sd, "n": n, "truth": truth})


def drawn(least, most, effects, draws):
    def population(rng):
        truth, sizes = effects(rng), rng.integers(least, most + 1, UNITS)
        return summarise(truth, [draws(rng, t, n) for t, n in zip(truth, sizes, strict=True)])

    return population


def districts(column, least, most):
    def population(rng):
        groups = [
            x for _, x in published("api_schools.csv").groupby("district")[column] if len(x) >= 8
        ]
        samples = [rng.choice(x, rng.integers(least, most + 1)) for x in groups]
        return summarise([x.mean() for x in groups], samples)

    return population


def normal(rng):
    return rng.normal(0, 0.5, UNITS)


POPULATIONS = {
    "normal, n from 1 to 5": drawn(1, 5, normal, lambda rng, t, n: rng.normal(t, 1, n)),
    "unequal sd, 3 to 12": drawn(
        3, 12, normal, lambda rng, t, n: rng.normal(t, rng.lognormal(0, 0.7), n)
    ),
    "t₃, 2 to 15": drawn(2, 15, normal, lambda rng, t, n: t + rng.standard_t(3, n)),
    "log-normal, 5 to 30": drawn(
        5,
        30,
        lambda rng: rng.lognormal(0, 0.3, UNITS),
        lambda rng, t, n: t * rng.lognormal(-0.5, 1, n),
    ),
    "2% events, 20 to 200": drawn(
        20, 200, lambda rng: rng.beta(4, 196, UNITS), lambda rng, t, n: rng.binomial(1, t, n)
    ),
    "districts' scores, 1 to 4": districts("api00", 1, 4),
    "districts' English learners, 2 to 6": districts("ell", 2, 6),
}


def population_trial(seed, name):
    data, row = POPULATIONS[name](np.random.default_rng(seed)), {}
    direct = np.mean((data.z - data.truth) ** 2)
    for label, error, method in [
        ("ours", "sd/sqrt(n)", "default"),
        ("exact", "known(sd/sqrt(n))", "reml"),
    ]:
        results = ebf.eb(
            f"z ~ 1 | {error}", data, zero_se=None if label == "ours" else "missing"
        ).fit(method)
        frame = results.summary_frame()
        row[label], row[label + " stated"] = loss(results, data.truth), frame.mse.mean()
        row[label + " covers"] = data.truth.between(frame.ci_lower, frame.ci_upper).mean()
    return row | {"direct": direct}


def populations():
    rows = {}
    for name in POPULATIONS:
        mean = repeat(population_trial, 100, name).mean()
        rows[name] = {
            title: "{:.2f} ({:.2f})".format(*map(figure, ["ours", "exact"]))
            for title, figure in {
                "error / direct": lambda k, mean=mean: mean[k] / mean["direct"],
                "stated / true MSE": lambda k, mean=mean: mean[k + " stated"] / mean[k],
                "coverage": lambda k, mean=mean: mean[k + " covers"],
            }.items()
        }
    show("`sd/sqrt(n)`, with REML on the same se taken as exact in brackets", rows, "draws")


def pupils_trial(seed):
    rng, pupils = np.random.default_rng(seed), published("nlschools.csv")
    pupils = pupils.sample(frac=1, random_state=rng)
    sizes = pupils.groupby("class").lang.transform("size")
    wanted = pupils["class"].map({k: rng.integers(2, 9) for k in sorted(set(pupils["class"]))})
    seen = pupils.groupby("class").cumcount() < np.minimum(wanted, sizes - 1)
    sample, rest = pupils[seen], pupils[~seen]
    classes = sample.groupby("class").lang.agg(z="mean", sd="std", n="size")
    mixed = smf.mixedlm("lang ~ 1", sample, groups=sample["class"]).fit()
    estimates = {
        "ours": ebf.eb("z ~ 1 | sd/sqrt(n)", classes).fit().fittedvalues,
        "mixed": pd.DataFrame(mixed.random_effects).iloc[0] + mixed.fe_params.iloc[0],
    }
    within = pupils.lang - pupils.groupby("class").lang.transform("mean")
    noise = (within**2).sum() / (len(pupils) - len(classes))
    return {
        k: np.mean((rest.lang - rest["class"].map(x)) ** 2) - noise for k, x in estimates.items()
    }


def pupils():
    trials = repeat(pupils_trial, 100)
    ratio = trials.ours.mean() / trials.mixed.mean()
    figure = with_se(ratio + (trials.ours - ratio * trials.mixed) / trials.mixed.mean())
    show("Dutch classes", {"2 to 8 pupils": {"error / a pupil-level mixed model's": figure}})


def large_trial(seed, orders):
    rng = np.random.default_rng(seed)
    sigma, truth = 10 ** (orders * rng.uniform(-0.5, 0.5, UNITS)), rng.normal(size=UNITS)
    se = sigma * np.sqrt(rng.chisquare(200, UNITS) / 200)
    data = {"z": rng.normal(truth, sigma), "se": se, "sigma": sigma}
    errors = {"estimated": "estimated(se, 201)", "known": "known(sigma)"}
    return {k: loss(ebf.eb(f"z ~ 1 | {x}", data).fit(), truth) for k, x in errors.items()}


def large():
    rows = {}
    for orders in (0, 0.3, 1, 2, 4, 6, 8):
        trials = repeat(large_trial, 200, orders)
        rows[orders] = {"estimated / known": with_se(trials.estimated / trials.known)}
    show("Error at 200 degrees of freedom", rows, "orders of magnitude in σ")


def check_trial(seed, n, effects):
    rng = np.random.default_rng(seed)
    se = rng.lognormal(-0.4, 0.5, n)
    truth = rng.normal(size=n) if effects == "normal" else rng.standard_t(3, n) / 3**0.5
    model = ebf.EBModel(rng.normal(truth, se), se=se)
    default, reml = model.fit(), model.fit("reml")
    same = default.fittedvalues.equals(reml.fittedvalues)
    return {"same": same, "default": loss(default, truth), "reml": loss(reml, truth)}


def check():
    rows = {effects: {} for effects in ("normal", "t₃")}
    for effects, row in rows.items():
        for n in (10, 50, 3000):
            trials = repeat(check_trial, 3000, n, effects)
            cost = trials.default.mean() / trials.reml.mean()
            row[f"n = {n:,}"] = f"{trials.same.mean():.1%}, {cost:.3f}"
    show(
        "How often `fit()` is `fit('reml')` with exact se, and its error over REML's",
        rows,
        "effects",
    )


if __name__ == "__main__":
    main(populations, pupils, large, check)
