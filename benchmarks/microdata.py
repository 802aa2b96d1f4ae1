"""From microdata and regressions: coverage, error on a known population, and speed."""

import resource
import subprocess
import sys
import timeit
import warnings

import numpy as np
import pandas as pd
import statsmodels.api as sm
import statsmodels.formula.api as smf
from study import loss, main, published, repeat, show, with_se

import ebformula as ebf

TEACHERS = 100
ESTIMATED = "estimated(se, n, df=df)"


def pupils(rng, classes, size, class_sd=0.0, spread=0.0):
    """Teachers' effects have sd 0.3, and pupils' errors sd 1 times a log-normal of the teacher."""
    truth = rng.normal(0, 0.3, TEACHERS)
    teacher_of = np.repeat(np.arange(TEACHERS), classes)
    room = np.repeat(np.arange(len(teacher_of)), size(len(teacher_of)))
    teacher, x = teacher_of[room], rng.normal(size=len(room))
    index = truth[teacher] + 0.5 * x + rng.normal(0, class_sd, len(teacher_of))[room]
    sd = rng.lognormal(0, spread, TEACHERS)[teacher]
    columns = {"teacher": teacher, "room": room, "x": x, "score": rng.normal(index, sd)}
    columns["passed"] = rng.binomial(1, 1 / (1 + np.exp(-index)))
    columns["count"] = rng.poisson(np.exp(index + 1))
    return pd.DataFrame(columns), truth - truth.mean()


def clustered(data):
    return {"cov_type": "cluster", "cov_kwds": {"groups": data["room"]}}


def design(rng, case):
    """A fitted regression, and the true effects."""
    if case.startswith("HC1"):
        sizes = [1, 1, 2, 3, 5, 10, 20, 40]
        data, truth = pupils(
            rng, 1, lambda k: rng.choice(sizes, k), spread=0.3 * ("unequal" in case)
        )
        if "log-normal" in case:
            data["score"] = truth[data["teacher"]] + rng.lognormal(size=len(data)) / 2
        if "binary" in case:
            truth = 0.15 * np.exp(truth)
            data["score"], truth = rng.binomial(1, truth[data["teacher"]]), truth - truth.mean()
        return smf.ols("score ~ C(teacher) + x", data).fit(cov_type="HC1"), truth
    if case.startswith("logit"):
        data, truth = pupils(rng, 1, lambda k: rng.integers(25, 60, k))
        return smf.logit("passed ~ C(teacher) + x", data).fit(disp=0, cov_type="HC1"), truth
    classes = rng.integers(1, 5, TEACHERS) if "one to four" in case else 2
    data, truth = pupils(rng, classes, lambda k: rng.integers(8, 25, k), class_sd=0.3)
    if case.startswith("GEE"):
        kind = sm.cov_struct.Exchangeable()
        return smf.gee("score ~ C(teacher) + x", "room", data, cov_struct=kind).fit(), truth
    if case.startswith("Poisson"):
        model = smf.glm("count ~ C(teacher) + x", data, family=sm.families.Poisson())
        return model.fit(**clustered(data)), truth
    return smf.ols("score ~ C(teacher) + x", data).fit(**clustered(data)), truth


def stated_by(fitted):
    """The centred effects, with the standard errors that the regression itself gives them."""
    rows = np.eye(TEACHERS, len(fitted.params))
    rows[0, 0] = 0
    rows -= rows.mean(axis=0)
    variances = np.sum(rows @ np.asarray(fitted.cov_params()) * rows, axis=1)
    return pd.DataFrame({"effect": rows @ np.asarray(fitted.params), "se": np.sqrt(variances)})


def covered(results, truth):
    frame = results.summary_frame()
    return ((frame.ci_lower <= truth) & (truth <= frame.ci_upper)).to_numpy()


def coverage_trial(seed, case):
    fitted, truth = design(np.random.default_rng(seed), case)
    ours = ebf.effects_frame(fitted, "C(teacher)")
    found, smallest = {}, ours["n"].to_numpy() == 1
    for name, frame in {"ours": ours, "theirs": stated_by(fitted)}.items():
        results = ebf.eb("effect ~ 1 | se", frame).fit()
        inside = covered(results, truth)
        found[name], found[f"{name} loss"] = inside.mean(), loss(results, truth)
        found[f"{name} single"] = inside[smallest].mean() if smallest.any() else np.nan
    return found


def coverage():
    rows = {}
    for case in [
        "HC1, 1 to 40 pupils",
        "HC1, and unequal variances",
        "HC1, and a binary score",
        "HC1, and log-normal errors",
        "clustered, two classes",
        "clustered, one to four classes",
        "GEE by class, two classes",
        "Poisson GLM, clustered, two classes",
        "logit with HC1, 25 to 59 pupils",
    ]:
        trials, rows[case] = repeat(coverage_trial, 60, case), {}
        for name, label in {"theirs": "The regression's se", "ours": "effects_frame"}.items():
            rows[case][label] = with_se(100 * trials[name], ".1f")
            if trials[f"{name} single"].notna().all():
                rows[case][f"{label}, n = 1"] = with_se(100 * trials[f"{name} single"], ".1f")
        rows[case]["Error ratio"] = (
            f"{trials['ours loss'].mean() / trials['theirs loss'].mean():.2f}"
        )
    show("Coverage (%) of 95% intervals from effect ~ 1 | se", rows, "Regression")


def is_refused(fitted):
    try:
        ebf.effects_frame(fitted, "C(teacher)")
    except ebf.InputError:
        return True
    return False


def remedy_trial(seed, case):
    """Fit what should be refused, and then do as the message says."""
    rng = np.random.default_rng(seed)
    warnings.simplefilter("ignore")
    if case == "logit with an all-zero level":
        n, truth = rng.integers(5, 30, TEACHERS), 1 / (1 + np.exp(-rng.normal(-1.5, 0.5, TEACHERS)))
        data = pd.DataFrame({"teacher": np.repeat(np.arange(TEACHERS), n)})
        data["passed"] = rng.binomial(1, truth[data["teacher"]])
        fitted = smf.glm("passed ~ C(teacher)", data, family=sm.families.Binomial()).fit()
        counts = data.groupby("teacher")["passed"].agg(hits="sum", n="size")
        results = ebf.eb("hits ~ 1 | trials(n)", counts).fit()
        return {"refused": is_refused(fitted), "covered": covered(results, truth).mean()}
    data, truth = pupils(rng, 1, lambda k: rng.integers(8, 25, k))
    if case == "GEE grouped on the factor":
        fitted = smf.gee("score ~ C(teacher) + x", "teacher", data).fit()
        frame = ebf.effects_frame(
            smf.ols("score ~ C(teacher) + x", data).fit(cov_type="HC1"), "C(teacher)"
        )
        results = ebf.eb("effect ~ 1 | se", frame).fit()
    else:
        tenure, family = truth + rng.normal(0, 0.5, TEACHERS), sm.families.Gaussian()
        data["tenure"] = tenure[data["teacher"]]
        fitted = smf.glm("score ~ C(teacher) + x + tenure", data, family=family).fit()
        frame = ebf.effects_frame(
            smf.glm("score ~ C(teacher) + x", data, family=family).fit(), "C(teacher)"
        )
        results = ebf.eb("effect ~ tenure | se", frame.assign(tenure=tenure)).fit()
    return {"refused": is_refused(fitted), "covered": covered(results, truth).mean()}


def remedies():
    rows = {}
    for case in ["collinear GLM", "GEE grouped on the factor", "logit with an all-zero level"]:
        trials = repeat(remedy_trial, 40, case)
        rows[case] = {
            "Refused (%)": f"{100 * trials['refused'].mean():.0f}",
            "The remedy covers (%)": with_se(100 * trials["covered"], ".1f"),
        }
    show("Regressions that are refused", rows, "Regression")


def county_trial(seed):
    """400 schools, drawn by level in the proportions of the survey package's apistrat."""
    rng, schools = np.random.default_rng(seed), published("api_schools.csv")
    columns = pd.get_dummies(
        schools[["county", "api00", "meals", "ell", "level"]], columns=["level"]
    )
    means = columns.groupby("county").mean()
    truth, covariates = means.pop("api00"), "meals + ell + level_H + level_M"
    sizes = {"E": 200, "M": 100, "H": 100}
    sample = pd.concat(
        part.sample(sizes[level], random_state=rng).assign(weight=len(part) / sizes[level])
        for level, part in schools.groupby("level")
    )

    warnings.simplefilter("ignore")
    mixed = smf.mixedlm("api00 ~ meals + ell + level", sample, groups="county").fit(method="powell")
    effects = pd.Series({county: x.iloc[0] for county, x in mixed.random_effects.items()})
    X = means.assign(one=1.0)[["one", "level_H", "level_M", "meals", "ell"]].to_numpy(float)
    nested = X @ mixed.fe_params.to_numpy() + effects.reindex(means.index, fill_value=0)
    found = {"the nested-error mixed model": np.mean((nested - truth) ** 2)}

    def score(name, formula, middle, **options):
        frame = ebf.direct_estimates(formula, sample, by="county", **options)
        frame = frame.reindex(means.index).fillna({"n": 0}).join(means)
        results = ebf.eb(f"estimate ~ {middle} | {ESTIMATED}", frame).fit()
        found[name], found[f"{name} covered"] = loss(results, truth), covered(results, truth).mean()

    formula = "api00 ~ meals + ell + level"
    score("means=, ~ offset(synthetic)", formula, "offset(synthetic)", means=means)
    score("means=, ~ synthetic", formula, "synthetic", means=means)
    score("means=, ~ the counties' means", formula, covariates, means=means)
    score(
        "means=, weights=, ~ offset(synthetic)",
        formula,
        "offset(synthetic)",
        means=means,
        weights="weight",
    )
    score("weighted means, ~ the counties' means", "api00 ~ 1", covariates, weights="weight")
    return found


def counties():
    trials = repeat(county_trial, 200)
    peer, rows = trials.iloc[:, 0], {}
    for name in [name for name in trials if not name.endswith("covered")]:
        ratio = trials[name].mean() / peer.mean()
        rows[name] = {
            "Mean squared error": with_se(trials[name], ".0f"),
            "Ratio": with_se(ratio + (trials[name] - ratio * peer) / peer.mean()),
        }
        if f"{name} covered" in trials:
            rows[name]["Coverage (%)"] = with_se(100 * trials[f"{name} covered"], ".1f")
    show("California's 57 counties, from 400 schools", rows, "Route")


def timed(who, formula):
    """Print the better of two times, and the gigabytes above the input, in a process of its own."""
    rng, n, k = np.random.default_rng(0), 10_000_000, 100_000
    data = pd.DataFrame({"unit": rng.integers(k, size=n), "year": rng.integers(10, size=n)})
    data["y"] = rng.normal(rng.normal(0, 0.2, k)[data["unit"]] + data["year"] / 10)
    for name in ("x1", "x2", "x3"):
        data[name] = rng.normal(size=n)
        data["y"] += data[name]
    if who == "pyfixest":
        import pyfixest

        formula = formula.replace(" + C(year)", " | unit + year") + " | unit" * (
            "C(" not in formula
        )

    def run(data):
        if who == "pyfixest":
            return pyfixest.feols(formula, data)
        frame = ebf.direct_estimates(formula, data, by="unit")
        return ebf.eb(f"estimate ~ 1 | {ESTIMATED}", frame).fit().summary_frame()

    run(data[data["unit"] < 100])
    with open("/proc/self/statm") as pages:
        before = int(pages.read().split()[1]) * resource.getpagesize()
    seconds = min(timeit.repeat(lambda: run(data), "gc.enable(); gc.collect()", repeat=2, number=1))
    print(seconds, (1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) / 1e9)


def speed():
    rows = {}
    for formula in ["y ~ x1", "y ~ x1 + x2 + x3", "y ~ x1 + x2 + x3 + C(year)"]:
        found = {}
        for who in ("pyfixest", "ebformula"):
            code = f"import microdata; microdata.timed({who!r}, {formula!r})"
            printed = subprocess.check_output([sys.executable, "-c", code], cwd=sys.path[0])
            found[who] = [float(word) for word in printed.split()]
        rows[formula] = {who: f"{s:.1f} s, {gb:.1f} GB" for who, (s, gb) in found.items()}
        rows[formula]["Ratio of times"] = f"{found['ebformula'][0] / found['pyfixest'][0]:.2f}"
    show("Ten million rows in 100,000 units", rows, "Formula")


if __name__ == "__main__":
    main(coverage, remedies, counties, speed)
