"""Speed, as ratios from one run. svy-sae needs Python 3.12, and mixsqp needs R."""

import statistics
import subprocess
import sys
import tempfile
import time
import tracemalloc
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from study import main, show

import ebformula as ebf

COVARIATES = ["x1", "x2", "x3", "x4", "x5"]
FORMULA = f"z ~ {' + '.join(COVARIATES)} | se"
SIZES = (50, 3000, 100_000, 1_000_000)


def seconds(work, setup=None, budget=1.5):
    """The median of warm runs: at least three, and as many as fit in the budget."""
    times = []
    while len(times) < 4 or (sum(times[1:]) < budget and len(times) < 200):
        argument = () if setup is None else (setup(),)
        start = time.perf_counter()
        work(*argument)
        times.append(time.perf_counter() - start)
        if times[0] > 5:
            return times[0]
    return statistics.median(times[1:])


def simulate(n):
    return ebf.datasets.simulate_xkb(1, n, seed=n, covariates=5)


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
    for n in SIZES:
        data = simulate(n)
        peer = seconds(
            partial(pymare, data.z.to_numpy(), data.se.to_numpy() ** 2, data[COVARIATES].to_numpy())
        )
        fits = {"formula": partial(by_formula, data), "arrays": from_arrays(data)}
        ours = {name: seconds(partial(with_mse, fit)) for name, fit in fits.items()}
        rows[f"{n:,}"] = {"PyMARE": f"{1e3 * peer:.1f} ms"} | {
            name: f"{1e3 * taken:.2f} ms ({peer / taken:.1f}×)" for name, taken in ours.items()
        }
    show("REML with estimates and MSE, against PyMARE's fit alone", rows, "n")


def bootstrap():
    import polars
    from svy_sae import AreaLevel

    rows = {}
    for n in (50, 3000, 30_000):
        data = simulate(n)
        table = polars.DataFrame(
            {k: x.to_numpy() for k, x in data.assign(v=data.se**2, area=range(n)).items()}
        )
        fit = partial(
            AreaLevel(table).fh, "z", x=COVARIATES, area="area", variance="v", mse="bootstrap"
        )
        fit(n_reps=1000, rstate=0)  # compiles
        peer = seconds(partial(fit, n_reps=1000, rstate=0))
        ours = seconds(lambda data=data: by_formula(data).bootstrap_mse(reps=1000))
        rows[f"{n:,}"] = {
            "svy-sae": f"{peer:.2f} s",
            "ebformula": f"{ours:.3f} s ({peer / ours:.0f}×)",
        }
    show("A fit and a bootstrap of 1,000 replicates", rows, "n")


def methods():
    names = ["reml", "sure1", "sure2", "monm", "james-stein", "sureshrink", "mon", "hb"]
    rows, reports = {name: {} for name in names}, {name: {} for name in names}
    for n in SIZES:
        data = simulate(n)
        interfaces = partial(by_formula, data), from_arrays(data)
        taken = {
            name: np.array(
                [seconds(lambda f=f, m=name: f(m).fittedvalues, budget=0.5) for f in interfaces]
            )
            for name in names
        }
        for name in names:
            rows[name][f"{n:,}"] = "{:.1f}, {:.1f}".format(*taken[name] / taken["reml"])
            for report in ("summary", "summary_frame") if n in (3000, 1_000_000) else ():
                cost = seconds(getattr(ebf.Results, report), partial(by_formula, data, name), 0.3)
                text = f"{1e3 * cost:.0f} ms" if n == 3000 else f"{cost / taken[name][0]:.1f} fits"
                reports[name][f"`{report}`, {n:,}"] = text
    show("Each method's time over REML's: by formula, from arrays", rows, "method")
    show("The first report after a fit", reports, "method")


def growth():
    def fitted(data):
        return by_formula(data)

    work = {
        **{
            f"fit `{m}`": (None, partial(by_formula, method=m))
            for m in [
                "reml",
                "amrl",
                "fh",
                "dl",
                "mm",
                "james-stein",
                "sureshrink",
                "sure1",
                "sure2",
                "monm",
                "mon",
                "hb",
                "spike-slab",
                "npmle",
                "crossfit",
                "auto",
            ]
        },
        "fit with `scale`": (None, lambda data: ebf.eb(FORMULA, data, scale="~ x1").fit()),
        "`compare`": (None, lambda data: ebf.eb(FORMULA, data).compare(reps=10)),
        "`summary`": (fitted, ebf.Results.summary),
        "`summary_frame`": (fitted, ebf.Results.summary_frame),
        "`risk`": (fitted, lambda results: results.risk(reps=20)),
        "`bootstrap_mse`": (fitted, lambda results: results.bootstrap_mse(reps=20)),
        "`predict`": (lambda data: (fitted(data), data), lambda pair: pair[0].predict(pair[1])),
        "`benchmark`": (fitted, lambda results: results.benchmark(0.0).mse),
        "`aggregate`": (fitted, lambda results: results.aggregate(reps=20)),
        "`diagnostics`": (fitted, ebf.Results.diagnostics),
        "`prob_above`": (fitted, lambda results: results.prob_above(0)),
        "`ranks`": (fitted, ebf.Results.ranks),
        "`discoveries`": (fitted, ebf.Results.discoveries),
    }
    rows, tables = {}, [simulate(100_000), simulate(1_000_000)]
    for name, (setup, run) in work.items():
        small, large = (seconds(run, partial(setup or pd.DataFrame, data), 1.0) for data in tables)
        rows[name] = {
            "100,000": f"{small:.3f} s",
            "1,000,000": f"{large:.2f} s",
            "growth": f"{large / small:.1f}",
        }
    show("Time at n and 10n", rows, "step")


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
    rows["`auto`, 3,000 units, `z ~ 1`"] = measure(
        partial(ebf.eb("z ~ 1 | se", simulate(3000)).fit, "auto")
    )
    show("Large problems", rows, "job")


def intervals():
    from ebformula.inference.critical import inflation

    def cold(results):
        inflation.cache_clear()
        results.summary_frame()

    zones = ebf.datasets.fetch_neighborhoods().dropna(subset="effect")
    rows = {
        f"{len(zones)} commuting zones": seconds(cold, ebf.eb("effect ~ 1 | se", zones).fit),
        "1,000,000 units": seconds(cold, partial(by_formula, simulate(1_000_000))),
    }
    show(
        "`summary_frame` with robust intervals",
        {k: {"time": f"{1e3 * t:.0f} ms"} for k, t in rows.items()},
        "data",
    )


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
    main(reml, bootstrap, methods, growth, limits, intervals, start, npmle)
