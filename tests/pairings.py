"""Every kind of error, with every shared term, method and call on the results.

The suite runs a sample of the pairings. `python tests/pairings.py` runs them all.
"""

import pickle
import re
import warnings
from collections import Counter
from itertools import product

import geopandas
import numpy as np
import pandas as pd
import shapely
from matplotlib import pyplot

import ebformula as ebf
from ebformula.estimators.names import METHODS

ERRORS = {
    "se": ("z", "se", {}),
    "known": ("z", "known(se)", {}),
    "estimated": ("z", "estimated(se, n)", {}),
    "cov": ("z", "cov(V)", {}),
    "log": ("z", "se", {"transform": "log"}),
    "logit": ("z", "estimated(se, n)", {"transform": "logit"}),
    "trials": ("hits", "trials(n)", {}),
    "population": ("hits", "trials(n, population=N)", {}),
    "neff": ("z", "neff(n)", {}),
    "arcsine": ("hits", "trials(n)", {"transform": "arcsine"}),
    "exposure": ("hits", "exposure(n)", {}),
}
TERMS = ["", "(1|g)", "(1 + x|g)", "car(area, W)", "sar(area, W)", "ar1(year|area)", "scale"]
AREAS, SKIPPED = 24, [5, 40]
W = {k: [j for j in (k - 1, k + 1) if 0 <= j < AREAS] for k in range(AREAS)}
SHAPES = geopandas.GeoSeries([shapely.box(k, 0, k + 1, 1) for k in range(AREAS)])


def table():
    rng, rows = np.random.default_rng(0), np.arange(3 * AREAS)
    data = pd.DataFrame({"area": rows // 3, "year": rows % 3, "g": rows // 9})
    data["x"], data["n"] = rng.normal(size=len(rows)), rng.integers(30, 200, len(rows))
    link = 0.3 * data.x + 0.6 * np.sin(data.area / 2) + rng.normal(0, 0.3, len(rows)) - 0.5
    data["hits"] = rng.binomial(data.n, 1 / (1 + np.exp(-link))).astype(float)
    data.loc[SKIPPED, "hits"] = np.nan
    data["z"], data["N"], data["y"] = data.hits / data.n, 4 * data.n, rng.normal(link)
    return data.assign(se=np.sqrt(data.z * (1 - data.z) / data.n))


DATA = table()
SD = DATA.se.fillna(1).to_numpy()
V = np.kron(np.eye(AREAS), 0.7 * np.eye(3) + 0.3) * np.outer(SD, SD)
NEW = DATA.drop(columns=["z", "hits", "se"]).head(4).assign(year=3)

# Each gives figures that must all be finite, or raises NotAvailableError.
CALLS = {
    "summary_frame": lambda r: r.summary_frame().drop(columns=["direct", "se", "status"]),
    "normal": lambda r: r.summary_frame(0.1, "normal").ci_lower,
    "credible": lambda r: r.summary_frame(0.1, "credible").ci_upper,
    "official_table": lambda r: r.official_table().drop(index=SKIPPED).select_dtypes("number"),
    "coefficients": lambda r: [r.params, r.bse, r.pvalues, r.conf_int()[0]],
    "tests": lambda r: [r.t_test("x").pvalue, r.wald_test("x").pvalue],
    "robust": lambda r: [r.robust().bse, r.robust("area").conf_int()[1]],
    "scale": lambda r: [r.scale_params, r.scale_bse],
    "llf": lambda r: r.llf,
    "aic": lambda r: [r.aic, r.bic],
    "prior_variance": lambda r: pd.Series(r.prior_variance).drop(SKIPPED, errors="ignore") >= 0,
    "variance_components": lambda r: r.variance_components.estimate,
    "random_effects": lambda r: np.vstack(list(r.random_effects.values())),
    "prior_frame": lambda r: r.prior_frame(),
    "details": lambda r: [x for each in r.details.values() for x in each],
    "gamma_curve": lambda r: r.gamma_curve([1e-3, 1e-2]),
    "own": lambda r: [r.resid.drop(SKIPPED), r.sampling_variance.drop(SKIPPED)],
    "risk": lambda r: [r.sure, *vars(r.risk(reps=4)).values()],
    "bootstrap_mse": lambda r: r.bootstrap_mse(reps=2),
    "prediction": lambda r: r.get_prediction(NEW).summary_frame()[["estimate", "mse", "ci_lower"]],
    "predict": lambda r: r.predict(DATA),
    "prob_above": lambda r: r.prob_above(0.4),
    "ranks": lambda r: r.ranks(),
    "prob_top": lambda r: r.prob_top(),
    "sample": lambda r: r.sample(5),
    "discoveries": lambda r: r.discoveries(threshold=0.4),
    "expected_value": lambda r: r.expected_value(0.2),
    "distribution": lambda r: r.distribution("N").summary_frame(0.4),
    "regress": lambda r: r.regress("y ~ effect + x", DATA, cluster="area").bse,
    "benchmark": lambda r: r.benchmark(0.4, "N", "ratio").mse,
    "exact": lambda r: r.benchmark(0.4, "N", exact=True).summary_frame()[["mse", "ci_upper"]],
    "aggregate": lambda r: r.aggregate("g", "N", reps=2),
    "diagnostics": lambda r: r.diagnostics(W=W, area="area").moran,
    "pickle": lambda r: pickle.loads(pickle.dumps(r)).predict(NEW),
}
TEXTS = [
    lambda r: r.summary().as_text() + r.summary().as_latex(),
    lambda r: ebf.summary_table([r]).as_csv(),
    lambda r: r.methods_paragraph() + repr(r.diagnostics()),
]
PLOTS = ["gamma", "shrinkage", "direct", "cv", "caterpillar", "risk", "residuals", "prior"]


def model(errors, term):
    response, bar, options = ERRORS[errors]
    options = options | {"scale": "~ x"} if term == "scale" else options
    middle = "x" if term in ("", "scale") else f"x + {term}"
    return ebf.eb(f"{response} ~ {middle} | {bar}", DATA, **options)


def check(errors, term, method):
    """Whether the pairing works. If it does not, the refusal must name the cause."""
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        warnings.simplefilter("ignore", ebf.EBFormulaWarning)
        try:
            results = model(errors, term).fit(method)
        except ebf.InputError as error:
            refusal = str(error)
        else:
            use(results)
            if term:
                plain = model(errors, "").fit(method).fittedvalues
                assert not np.allclose(results.fittedvalues, plain), "the term was ignored"
            return True
    assert re.search(r"cannot (use|be combined).*(scale=|shared terms|cov\(V\))", refusal), refusal
    return False


def use(results):
    for name, call in CALLS.items():
        try:
            values = call(results)
        except ebf.NotAvailableError:
            continue
        assert np.isfinite(np.asarray(values, float)).all(), name
    for text in TEXTS:
        assert not re.search(r"\b(nan|inf|None)\b", text(results)), text(results)
    figure, ax = pyplot.subplots()
    for name in PLOTS:
        getattr(results, f"plot_{name}")(ax=ax)
        ax.clear()
    results.plot_map(SHAPES, area=DATA.area + 0, by="year", ax=[ax] * 3)
    pyplot.close(figure)


if __name__ == "__main__":
    outcomes = Counter()
    for pairing in product(ERRORS, TERMS, METHODS):
        try:
            outcomes["works" if check(*pairing) else "refused by name"] += 1
        except Exception as fault:
            outcomes["faulty"] += 1
            print(pairing, repr(fault)[:300], flush=True)
    print(dict(outcomes))
