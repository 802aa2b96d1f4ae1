"""Speed, as ratios from one run. svy-sae needs Python 3.12, and mixsqp needs R."""

import statistics
import subprocess
import sys
import tempfile
import time
import tracemalloc
import warnings
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse
from study import METHODS, main, show

import ebformula as ebf

COVARIATES = ["x1", "x2", "x3", "x4", "x5"]
FORMULA = f"z ~ {' + '.join(COVARIATES)} | se"
LAWS = ("uniform", "log-normal")
SIZES = (50, 3000, 100_000, 1_000_000)
MANY = 21  # runs: the first few on a large input can wait longer for memory than they compute


def seconds(work, setup=None, budget=1.5, least=3):
    """The median of warm runs: at least so many, and as many as fit in the budget."""
    times = []
    while len(times) <= least or (sum(times[1:]) < budget and len(times) < 200):
        argument = () if setup is None else (setup(),)
        start = time.perf_counter()
        work(*argument)
        times.append(time.perf_counter() - start)
        if times[0] > 5:
            return times[0]
    return statistics.median(times[1:])


def simulate(n, law="log-normal", columns=5):
    """Normal effects of variance 1, with variances that are U(0.1, 1), or have a log-sd of 1."""
    rng = np.random.default_rng(n)
    data = pd.DataFrame(rng.normal(size=(n, columns))).rename(columns=lambda k: f"x{k + 1}")
    variance = rng.uniform(0.1, 1, n) if law == "uniform" else rng.lognormal(size=n)
    truth = rng.normal(data.sum(axis=1) / columns**0.5)
    return data.assign(z=rng.normal(truth, variance**0.5), se=variance**0.5)


def with_more(data):
    """Sample sizes, counts, an outcome, groups of 50, and series of ten years."""
    rng, rows = np.random.default_rng(0), np.arange(len(data))
    size = rng.integers(3, 40, len(data))
    counts = {"n": size, "y": rng.poisson(size * np.exp(data.z / 5 - 1).clip(upper=5))}
    labels = {"g": rows // 50, "area": rows // 10, "year": rows % 10}
    return data.assign(**counts, **labels, w=rng.normal(data.x1))


def by_formula(data, method="reml"):
    return ebf.eb(FORMULA, data).fit(method)


def from_arrays(data):
    z, se, X = data.z.to_numpy(), data.se.to_numpy(), np.c_[np.ones(len(data)), data[COVARIATES]]
    return lambda method="reml": ebf.EBModel(z, X, se=se).fit(method)


def with_mse(fit):
    results = fit()
    return results.fittedvalues, results.mse


def reml():
    from pymare import Dataset
    from pymare.estimators import VarianceBasedLikelihoodEstimator

    def pymare(z, variance, X):
        return VarianceBasedLikelihoodEstimator(method="reml").fit_dataset(Dataset(z, variance, X))

    rows = {}
    for law, n in product(LAWS, SIZES):
        data = simulate(n, law)
        arrays = data.z.to_numpy(), data.se.to_numpy() ** 2, data[COVARIATES].to_numpy()
        peer = seconds(partial(pymare, *arrays), least=MANY)
        fits = {"formula": partial(by_formula, data), "arrays": from_arrays(data)}
        ours = {name: seconds(partial(with_mse, fit), least=MANY) for name, fit in fits.items()}
        rows[f"{law}, {n:,}"] = {"PyMARE": f"{1e3 * peer:.1f} ms"} | {
            name: f"{1e3 * taken:.2f} ms ({peer / taken:.1f}×)" for name, taken in ours.items()
        }
    show("REML with estimates and MSE, against PyMARE's fit alone", rows, "variances, n")


def bootstrap():
    import polars
    from svy_sae import AreaLevel

    rows = {}
    for law, n in product(LAWS, (50, 3000, 30_000)):
        data = simulate(n, law)
        table = polars.DataFrame(
            {k: x.to_numpy() for k, x in data.assign(v=data.se**2, area=range(n)).items()}
        )
        fit = partial(
            AreaLevel(table).fh, "z", x=COVARIATES, area="area", variance="v", mse="bootstrap"
        )
        fit(n_reps=1000, rstate=0)  # compiles
        peer = seconds(partial(fit, n_reps=1000, rstate=0))
        ours = seconds(lambda data=data: by_formula(data).bootstrap_mse(reps=1000))
        rows[f"{law}, {n:,}"] = {
            "svy-sae": f"{peer:.2f} s",
            "ebformula": f"{ours:.3f} s ({peer / ours:.0f}×)",
        }
    show("A fit and a bootstrap of 1,000 replicates", rows, "variances, n")


def models():
    """Each kind of model, with its MSE."""
    middle, rows = " + ".join(COVARIATES), {}
    tables = [with_more(simulate(n)) for n in (100_000, 1_000_000)]

    def blocks(data):
        sd = sparse.diags_array(data.se.to_numpy())
        return sd @ sparse.kron(sparse.eye_array(len(data) // 2), [[1, 0.3], [0.3, 1]]) @ sd

    kinds = {
        "`se`": (FORMULA, "z", lambda d: {"se": d.se}),
        "`estimated`": (f"z ~ {middle} | estimated(se, n)", "z", lambda d: {"se": d.se, "n": d.n}),
        "`exposure`": (f"y ~ {middle} | exposure(n)", "y", lambda d: {"exposure": d.n}),
        "`trials`": (f"y ~ {middle} | trials(9 * n)", "y", lambda d: {"trials": 9 * d.n}),
        "`cov(V)`, in pairs": (f"z ~ {middle} | cov(V)", "z", lambda d: {"cov": blocks(d)}),
        "groups": (f"z ~ {middle} + (1|g) | se", None, None),
        "`ar1`": (f"z ~ {middle} + ar1(year|area) | se", None, None),
    }

    def fit(formula, data, V):
        return ebf.eb(formula, data).fit().mse

    for name, (formula, response, errors) in kinds.items():
        small, large = (
            seconds(partial(fit, formula, data, blocks(data)), budget=4) for data in tables
        )
        rows[name] = {"1,000,000 rows": f"{large:.2f} s", "growth": f"{large / small:.1f}"}
        if errors:
            data = tables[1]
            X = np.c_[np.ones(len(data)), data[COVARIATES]]
            build = partial(ebf.EBModel, data[response], X, **errors(data))
            taken = seconds(lambda build=build: build().fit().mse, budget=4)
            rows[name]["arrays / formula"] = f"{taken / large:.1f}"
    show("The default fit with its MSE, and its growth from 100,000 rows", rows, "model")


def growth():
    calls = {
        "summary": ebf.Results.summary,
        "summary_frame": ebf.Results.summary_frame,
        "official_table": ebf.Results.official_table,
        "risk": lambda results: results.risk(reps=20),
        "bootstrap_mse": lambda results: results.bootstrap_mse(reps=20),
        "robust": lambda results: results.robust("g").conf_int(),
        "benchmark": lambda results: results.benchmark(0.0).mse,
        "benchmark(exact=True)": lambda results: results.benchmark(0.0, exact=True).mse,
        "aggregate": lambda results: results.aggregate(reps=20),
        "diagnostics": ebf.Results.diagnostics,
        "distribution": lambda results: results.distribution().summary(above=1),
        "regress": lambda results: results.regress("w ~ effect + x2").summary(),
        "prob_above": lambda results: results.prob_above(0),
        "discoveries": ebf.Results.discoveries,
        "sample": lambda results: results.sample(20),
        "ranks": ebf.Results.ranks,
        "prob_top": ebf.Results.prob_top,
        "expected_value": lambda results: results.expected_value(0.1),
    }
    names = [
        "reml",
        "fh",
        "sure2",
        "monm",
        "mon",
        "hb",
        "student",
        "spike-slab",
        "npmle",
        "crossfit",
        "auto",
    ]
    work = {
        **{f'fit("{m}")': (pd.DataFrame, partial(by_formula, method=m)) for m in names},
        "scale=": (pd.DataFrame, lambda data: ebf.eb(FORMULA, data, scale="~ x1").fit()),
        "compare": (pd.DataFrame, lambda data: ebf.eb(FORMULA, data).compare(reps=10)),
        "predict": (lambda data: (by_formula(data), data), lambda pair: pair[0].predict(pair[1])),
        **{name: (by_formula, call) for name, call in calls.items()},
    }
    rows, tables = {}, [with_more(simulate(n)) for n in (100_000, 1_000_000)]
    for name, (setup, run) in work.items():
        small, large = (seconds(run, partial(setup, data), 1.0) for data in tables)
        rows[f"`{name}`"] = {"1,000,000 rows": f"{large:.2f} s", "growth": f"{large / small:.1f}"}
    show("Each step, and its growth from 100,000 rows", rows, "step")


def summaries():
    """Each method's `summary()`, over the larger of five fits and a second."""
    rows = {}
    for n, columns in [(50, 2), (1000, 5), (300, 40), (30_000, 10), (3000, 490)]:
        data = with_more(simulate(n, columns=columns))
        middle, shares = " + ".join(data.columns[:columns]), {}
        kinds = [f"z ~ {middle} | se"] + [f"y ~ {middle} | exposure(n)"] * (columns < 100)
        for formula, method in product(kinds, METHODS):
            start = time.perf_counter()
            results = ebf.eb(formula, data).fit(method)
            results.predict()
            fitted = time.perf_counter()
            results.summary()
            label = f"`{method}`" + ", counts" * formula.startswith("y")
            shares[label] = (time.perf_counter() - fitted) / max(5 * (fitted - start), 1)
        worst = max(shares, key=shares.get)
        rows[f"{n:,} × {columns}"] = {
            "default": f"{shares['`default`']:.2f}",
            "worst": f"{shares[worst]:.2f} ({worst})",
        }
    show("`summary()` over the larger of five fits and a second", rows, "rows × covariates")


def limits():
    def measure(work):
        taken = seconds(work)
        tracemalloc.start()
        work()
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return {"time": f"{taken:.3f} s", "peak above the input": f"{peak / 1e6:,.0f} MB"}

    rows = {}
    for n in (1_000_000, 10_000_000):
        rows[f"REML with MSE, {n:,} units"] = measure(
            partial(with_mse, partial(by_formula, simulate(n)))
        )
    grouped = simulate(200_000).assign(g=np.arange(200_000) % 2000)
    rows["The same, 200,000 units and a 2,000-level factor"] = measure(
        partial(with_mse, lambda: ebf.eb(FORMULA.replace("~", "~ C(g) +"), grouped).fit())
    )
    wide = simulate(3000, columns=490)
    rows["The same, 3,000 units and 490 covariates"] = measure(
        partial(with_mse, lambda: ebf.eb("z ~ . | se", wide).fit())
    )
    show("Large problems", rows, "job")


def start():
    def launch(code):
        return seconds(partial(subprocess.run, [sys.executable, "-c", code], check=True), budget=5)

    fit = "ebf.eb('z ~ x | se', dict(z=[1, 3, 2, 7], x=[1, 2, 3, 5], se=[1, 1, 2, 1])).fit().mse"
    base, ours = launch("import formulaic"), launch(f"import ebformula as ebf; {fit}")
    row = {"`import formulaic`": f"{base:.2f} s", "import and a first fit": f"{ours:.2f} s"}
    show("Starting up", {"new process": row})


MIXSQP = """
d <- read.csv("{}"); grid <- seq(min(d$z), max(d$z), length.out = 300)
fit <- function() {{
  L <- dnorm(outer(d$z, grid, "-") / d$se) / d$se
  list(L, mixsqp::mixsqp(L, control = list(verbose = FALSE))$x)
}}
runs <- replicate(3, system.time(found <<- fit())[["elapsed"]])
cat(median(runs), sprintf("%.6f", sum(log(found[[1]] %*% found[[2]]))))
"""


def npmle():
    rows = {}
    for n in (3000, 100_000):
        rng = np.random.default_rng(n)
        se = np.sqrt(rng.uniform(0.1, 1, n))
        data = pd.DataFrame({"z": rng.normal(rng.standard_t(5, n), se), "se": se})
        with tempfile.TemporaryDirectory() as folder:
            data.to_csv(path := Path(folder) / "data.csv")
            printed = subprocess.check_output(["Rscript", "-e", MIXSQP.format(path)])
        peer, peer_llf = map(float, printed.split())
        estimator = ebf.NPMLE(np.linspace(data.z.min(), data.z.max(), 300))
        ours = seconds(
            lambda data=data, e=estimator: ebf.eb("z ~ 0 | se", data).fit(e).fittedvalues
        )
        llf = ebf.eb("z ~ 0 | se", data).fit(estimator).llf
        rows[f"{n:,}"] = {
            "mixsqp": f"{peer:.2f} s",
            "ebformula": f"{ours:.3f} s ({peer / ours:.0f}×)",
            "our log-likelihood less theirs": f"{llf - peer_llf:+.6f}",
        }
    show("The nonparametric prior on 300 grid points", rows, "n")


if __name__ == "__main__":
    warnings.simplefilter("ignore", ebf.EBFormulaWarning)
    main(reml, bootstrap, npmle, models, growth, summaries, limits, start)
