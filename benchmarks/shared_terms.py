"""Groups, maps and panels: accuracy on real counts, honesty in simulation, and speed."""

import resource
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse, spatial
from scipy.sparse.linalg import splu
from study import main, published, repeat, show, with_se

import ebformula as ebf


def random_map(n, rng):
    """Points in a square, and their Delaunay neighbours."""
    points = rng.uniform(size=(n, 2))
    starts, others = spatial.Delaunay(points).vertex_neighbor_vertices
    return points, sparse.csr_array((np.ones(len(others)), others, starts))


def car_factors(W, rho):
    Q = (sparse.diags_array(1 - rho + rho * W.sum(axis=1)) - rho * W).tocsc()
    return splu(Q, "MMD_AT_PLUS_A", diag_pivot_thresh=0, options={"SymmetricMode": True})


def smooth_field(W, rng, rho=0.9):
    """A draw from the CAR law with A = 1, through the map's edges."""
    first, second = sparse.triu(W).nonzero()
    n, edges = W.shape[0], rho**0.5 * rng.normal(size=len(first))
    noise = (1 - rho) ** 0.5 * rng.normal(size=n)
    noise += np.bincount(first, edges, n) - np.bincount(second, edges, n)
    return car_factors(W, rho).solve(noise)


def held_out_error(estimates, events, exposure):
    """The squared error of the rates, less the noise of the part that scores them."""
    return np.mean((estimates - events / exposure) ** 2 - events / exposure**2)


def marshall(events, exposure):
    """Marshall's (1991) global smoother."""
    rate, mean = events / exposure, events.sum() / exposure.sum()
    A = max(np.average((rate - mean) ** 2, weights=exposure) - mean / exposure.mean(), 0)
    return mean + A / (A + mean / exposure) * (rate - mean)


def homicide_trial(seed):
    data = published("us_homicides.csv").reset_index()
    W = published("us_homicides_neighbours.csv")  # noqa: F841
    y = np.random.default_rng(seed).binomial(data.homicides90, 0.5)
    data = data.assign(y=y, E=data.pop90 * 1.5e-5)
    fits = {"direct": y / data.E, "Marshall": marshall(y, data.E)}
    for terms in ["1", "car(index, W)", "deprivation90 + car(index, W) + (1|state)"]:
        fits[f"`{terms}`"] = ebf.eb(f"y ~ {terms} | exposure(E)", data).fit().fittedvalues
    return {k: held_out_error(x, data.homicides90 - y, data.E) for k, x in fits.items()}


def glasgow_trial(seed):
    data = published("glasgow_respiratory.csv")
    y = np.random.default_rng(seed).binomial(data.observed, 0.1)
    data, rest = data.assign(y=y, E=data.expected / 10), (data.observed - y, 0.9 * data.expected)
    fits = {"direct": y / data.E}
    for terms in ["C(year)", "C(year) + ar1(year|zone)"]:
        fits[f"`{terms}`"] = ebf.eb(f"y ~ {terms} | exposure(E)", data).fit().fittedvalues
    return {name: held_out_error(x, *rest) for name, x in fits.items()}


def forecast_trial(seed, share):
    data = published("glasgow_respiratory.csv").sort_values(["year", "zone"])
    data["y"] = np.random.default_rng(seed).binomial(data.observed, share)
    data["E"] = share * data.expected
    past, last, ahead = (data[k] for k in [data.year < 2011, data.year == 2010, data.year == 2011])
    results = ebf.eb("y ~ ar1(year|zone) + (1|year) | exposure(E)", past).fit()
    fits = {"last year's rate": (last.y / last.E).to_numpy()}
    fits["forecast"] = results.predict(ahead[["zone", "year"]])
    return {name: held_out_error(x, ahead.observed, ahead.expected) for name, x in fits.items()}


def real_counts():
    rows = {}
    for title, trials in {
        "Homicides": repeat(homicide_trial, 20),
        "Admissions": repeat(glasgow_trial, 20),
        "Admissions in 2011, from a tenth": repeat(forecast_trial, 20, 0.1),
        "Admissions in 2011, from all": repeat(forecast_trial, 2, 1.0),
    }.items():
        for name, errors in trials.items():
            rows[f"{title}: {name}".replace("|", "\\|")] = {"error": with_se(errors, ".3g")}
    show("Squared error of the rates", rows)


def area_data(rng, n, term, truth):
    """Rows and W. For ar1 and groups, each area has five rows."""
    points, W = random_map(n, rng)
    years = 5 if term in ("ar1(year|area)", "(1|area)") else 1
    area, year = np.indices((n, years)).reshape(2, -1)
    if truth == "absent":
        effect = rng.normal(0, 0.7, len(area))
    elif truth == "boundary":
        effect = 2.0 * (points[area, 0] + (year > 2) / 2 > 0.5) + rng.normal(0, 0.2, len(area))
    elif truth == "hot spots":
        effect = 0.5 * smooth_field(W, rng)[area] + 4 * (rng.uniform(size=len(area)) < 0.03)
    elif term.startswith("car"):
        effect = 1.5 * smooth_field(W, rng)
    elif term.startswith("sar"):
        lagged = sparse.eye_array(n) - 0.7 * W / W.sum(axis=1)[:, None]
        effect = splu(lagged.tocsc()).solve(rng.normal(0, 0.7, n))
    else:
        lags = np.abs(np.arange(5) - np.arange(5)[:, None])
        within = 0.7**lags if term.startswith("ar1") else 0.6 + 0.4 * (lags == 0)
        effect = rng.multivariate_normal(np.zeros(5), within, n).ravel()
    x, se = rng.normal(size=len(area)), 0.8 * rng.lognormal(0, 0.4, len(area))
    columns = {"area": area, "year": year, "x": x, "se": se, "truth": x + effect}
    return pd.DataFrame(columns | {"z": rng.normal(x + effect, se)}), W


def honesty_trial(seed, n, term, truth, errors):
    rng = np.random.default_rng(seed)
    data, W = area_data(rng, n, term, truth)  # noqa: RUF059
    if errors != "se":
        data = data.assign(truth=np.exp((data.truth - data.x / 2) / 3), E=6 / data.se**2)
        data["z"] = rng.poisson(data.truth * data.E)
    results = ebf.eb(f"z ~ x + {term} | {errors}", data).fit()
    plain, frame = ebf.eb(f"z ~ x | {errors}", data).fit(), results.summary_frame()
    return {
        "loss": np.mean((frame.estimate - data.truth) ** 2),
        "plain": np.mean((plain.fittedvalues - data.truth) ** 2),
        "direct": np.mean((frame.direct - data.truth) ** 2),
        "stated": frame.mse.mean(),
        "covers": data.truth.between(frame.ci_lower, frame.ci_upper).mean(),
        "risk": results.risk(reps=20, n_jobs=1).estimate,
    }


def honesty_table(errors, terms, draws):
    rows = {}
    for term in terms:
        for truth in ["right", "absent", "boundary", "hot spots"]:
            row = rows[f"`{term}`, {truth}".replace("|", "\\|")] = {}
            for n, count in draws.items():
                trials = repeat(honesty_trial, count, n, term, truth, errors)
                bias = (trials.risk - trials.loss) / trials.direct.mean()
                row[f"error, {n:,}"] = f"{trials.loss.mean() / trials.plain.mean():.2f}"
                row[f"stated, {n:,}"] = f"{trials.stated.mean() / trials.loss.mean():.2f}"
                row[f"coverage, {n:,}"] = f"{trials.covers.mean():.3f}"
                row[f"risk bias, {n:,}"] = with_se(bias)
    show(f"Simulations with `{errors}`", rows, "term, truth")


def honesty():
    terms = ["car(area, W)", "sar(area, W)", "ar1(year|area)", "(1|area)"]
    honesty_table("se", terms, {100: 100, 1000: 20})


def honesty_of_counts():
    honesty_table("exposure(E)", ["car(area, W)", "ar1(year|area)"], {100: 60, 1000: 12})


def timed(task, times=1):
    """The least of some runs' seconds, and the result."""
    spent = []
    for _ in range(times):
        start, result = time.perf_counter(), task()
        spent.append(time.perf_counter() - start)
    return min(spent), result


def fit_with_mse(formula, data, W=None):
    results = ebf.eb(formula, data).fit()
    results.summary_frame()
    return results


def dense_sar(data, W):
    """Fisher scoring for REML, and then g1 + g2 + 2·g3 − g4, with dense matrices."""
    W, X, z = (W / W.sum(axis=1)[:, None]).toarray(), np.c_[np.ones(len(data)), data.x], data.z
    variance, parameters, step = data.se.to_numpy() ** 2, np.array([0.5, 0.5]), np.zeros(2)
    WW, first = W.T @ W, True
    while first or np.abs(step).max() > 1e-4:
        (A, rho), first = (parameters := parameters + step), False
        C = np.linalg.inv(np.eye(len(W)) - rho * (W + W.T) + rho**2 * WW)
        CN = C @ (2 * rho * WW - W - W.T)
        slopes, inverse = [C, -A * CN @ C], np.linalg.inv(A * C + np.diag(variance))
        Q = np.linalg.inv(X.T @ inverse @ X)
        P = inverse - inverse @ X @ Q @ (X.T @ inverse)
        PG = [P @ each for each in slopes]
        F = np.linalg.inv([[np.sum(a * b.T) / 2 for a in PG] for b in PG])
        step = F @ [(z @ each @ (P @ z) - each.trace()) / 2 for each in PG]
    R = variance[:, None] * inverse
    RG, second = [R @ each for each in slopes], -2 * (CN @ slopes[1] + A * C @ WW @ C)
    g3 = sum(F[a, b] * (RG[a] @ inverse * RG[b]).sum(axis=1) for a in (0, 1) for b in (0, 1))
    g4 = (R @ (F[0, 1] * slopes[1] / A + F[1, 1] * second / 2) * R).sum(axis=1)
    return variance * (1 - R.diagonal()) + (R @ X @ Q * (R @ X)).sum(axis=1) + 2 * g3 - g4


GLMMTMB = """
suppressMessages(library(glmmTMB)); d <- read.csv("{}"); d$row <- seq_len(nrow(d))
run <- function() predict(glmmTMB(z ~ x + (1|area) + (1|row), d, dispformula = ~ 0 +
    offset(2 * log(se)), REML = TRUE), se.fit = {})
cat(min(replicate(2, system.time(run())[["elapsed"]])))
"""


def speed():
    rng, rows = np.random.default_rng(0), {}
    for n in (1024, 4096):
        data, W = area_data(rng, n, "sar", "right")
        ours, results = timed(
            lambda d=data, W=W: fit_with_mse("z ~ x + sar(area, W) | se", d, W), 3
        )
        theirs, mse = timed(lambda d=data, W=W: dense_sar(d, W))
        np.testing.assert_allclose(results.mse, mse, rtol=0.05)
        rows[f"`sar`, {n:,} areas"] = {
            "against": "dense formulas",
            "speed-up": f"{theirs / ours:.0f}",
        }
    for n in (1000, 20_000):
        data = area_data(rng, n // 5, "(1|area)", "right")[0]
        ours = timed(lambda d=data: fit_with_mse("z ~ x + (1|area) | se", d), 3)[0]
        with tempfile.TemporaryDirectory() as folder:
            data.to_csv(path := Path(folder) / "data.csv")
            theirs = float(
                subprocess.check_output(["Rscript", "-e", GLMMTMB.format(path, "FALSE")])
            )
        rows[f"groups, {n:,} rows"] = {"against": "glmmTMB", "speed-up": f"{theirs / ours:.0f}"}
    show("A fit with MSE and intervals", rows)


def country():
    """Times are in factorisations of the large map's precision."""
    rng, rows = np.random.default_rng(0), {}
    tracts, W = area_data(rng, 70_000, "car", "right")
    unit = timed(lambda: car_factors(W, 0.9), 3)[0]
    tracts["E"] = 6 / tracts.se**2
    tracts["y"] = rng.poisson(tracts.E * np.exp(tracts.truth / 3))
    counties, near = area_data(rng, 3000, "car", "right")
    panel = area_data(rng, 6000, "ar1(year|area)", "right")[0]
    panel = panel.assign(year=panel.year + 5 * (panel.area % 2), area=panel.area // 2)
    panel["z"] += (counties.truth - counties.x).to_numpy()[panel.area]
    groups = area_data(rng, 200_000, "(1|area)", "right")[0]
    for name, case in {
        "`car`, 70,000 areas": ("z ~ x + car(area, W) | se", tracts, W),
        "the same, with counts": ("y ~ x + car(area, W) | exposure(E)", tracts, W),
        "3,000 areas by 10 years": ("z ~ x + car(area, W) + ar1(year|area) | se", panel, near),
        "a million rows in groups": ("z ~ x + (1|area) | se", groups),
    }.items():
        seconds, results = timed(lambda case=case: fit_with_mse(*case))
        rows[name] = {
            "factorisations": f"{seconds / unit:.0f}",
            "`summary()` / fit": f"{timed(results.summary)[0] / seconds:.1f}",
            "peak GB so far": f"{resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20:.1f}",
        }
        del results
    show("At the scale of a country", rows)
    print(f"\nOne factorisation takes {unit:.2f} s.")


def factors():
    rng, n = np.random.default_rng(0), 200_000
    data = pd.DataFrame({"a": rng.integers(0, 3000, n), "b": rng.integers(0, 600, n)})
    data["se"] = rng.lognormal(0, 0.4, n)
    data["z"] = rng.normal(np.sin(data.a) + np.cos(data.b), np.hypot(1, data.se))
    one, two = (
        timed(lambda x=terms: fit_with_mse(f"z ~ {x} | se", data), 2)[0]
        for terms in ["C(a)", "C(a) + C(b)"]
    )
    show("Fixed factors", {"3,000 and 600 levels": {"time / one factor's": f"{two / one:.1f}"}})


if __name__ == "__main__":
    main(country, factors, real_counts, honesty, honesty_of_counts, speed)
