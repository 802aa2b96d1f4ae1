"""A design-based check: 200 surveys of the same 303 districts, a fifth of them not sampled."""

import numpy as np
import pandas as pd
from study import METHODS, main, repeat, show

import ebformula as ebf

COVARIATES = "low_income + asian + black + hispanic + salary + pupils_per_teacher + college_prep"


# The survey is drawn without replacement, which the first formula ignores.
FORMULAS = {
    "trials(surveyed)": f"above ~ {COVARIATES} | trials(surveyed)",
    "trials(surveyed, population=pupils)": (
        f"above ~ {COVARIATES} | trials(surveyed, population=pupils)"
    ),
    "estimated(own_se, surveyed)": f"share ~ {COVARIATES} | estimated(own_se, surveyed)",
    "neff(effective)": f"share ~ {COVARIATES} | neff(effective)",
}


def survey_trial(seed, method, size):
    data = ebf.datasets.load_schools(seed, not_sampled=0.2)
    frame = ebf.eb(FORMULAS[size], data).fit(method).summary_frame()
    figures = {
        "direct": (frame.direct - data.truth) ** 2,
        "true": (frame.estimate - data.truth) ** 2,
        "stated": frame.mse,
        "coverage": data.truth.between(frame.ci_lower, frame.ci_upper),
    }
    return pd.DataFrame(figures).groupby(frame.status).mean().T.unstack().to_dict()


def survey():
    rows = {}
    for method, size in [*(("reml", size) for size in FORMULAS), ("sure2", "neff(effective)")]:
        means = repeat(survey_trial, 200, method, size).mean()
        for status in ("shrunk", "not sampled"):
            rows[f"`{method}`, `{size}`, {status}"] = {
                "direct MSE": f"{means[status, 'direct']:.5f}" if status == "shrunk" else "",
                "true MSE": f"{means[status, 'true']:.5f}",
                "stated / true": f"{means[status, 'stated'] / means[status, 'true']:.3f}",
                "coverage": f"{means[status, 'coverage']:.3f}",
            }
    show("Proportions in 200 surveys", rows, "method, response, districts")


def region_trial(seed, A):
    rng = np.random.default_rng(seed)
    x, se, region = rng.normal(size=150), np.sqrt(rng.uniform(0.1, 1, 150)), np.arange(150) % 3
    truth = rng.normal(x, A**0.5)
    model, row = ebf.eb("z ~ x | se", {"z": rng.normal(truth, se), "se": se, "x": x}), {}
    for method in METHODS:
        results = model.fit(method)
        for name, by in [("thirds", region), ("by x", x > 0), ("all", 0 * region)]:
            found = results.aggregate(by, reps=6, seed=seed)
            errors = found.estimate - pd.Series(truth).groupby(by).mean()
            row[method, name, "true"] = np.mean(errors**2)
            row[method, name, "stated"] = found.mse.mean()
    return row


def regions():
    means = repeat(region_trial, 500, 0.3).mean()
    rows = {
        method: {
            name: f"{means[method, name, 'stated'] / means[method, name, 'true']:.2f}"
            for name in ("thirds", "by x", "all")
        }
        for method in METHODS
    }
    show("Stated over true MSE of regions, from 150 units", rows, "method")


if __name__ == "__main__":
    main(survey, regions)
