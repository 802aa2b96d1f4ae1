"""What was fitted, in plain words."""

import re

import numpy as np

from ebformula.inference.estimates import Estimates
from ebformula.inputs.reader import Reader
from ebformula.layout import Status
from ebformula.results.summarise import mse_source

_FATES = {
    Status.NOT_SAMPLED: "had no direct estimate, and {} predicted from the model",
    Status.EXACT: "had no sampling error, and {} left unchanged",
    Status.NO_COVARIATES: "lacked a covariate, and {} left out of the model",
}
_INTERVALS = {
    "robust": "Intervals are built to cover the true values at their stated rate on average over "
    "the units, without relying on the prior being exactly right.",
    "normal": "Intervals are the estimate plus or minus a normal quantile times its root MSE.",
    "credible": "Intervals are quantiles of each unit's posterior.",
}
_NAMED = 8  # covariates; more are only counted


def methods_paragraph(estimates: Estimates, reader: Reader, interval: str, version: str) -> str:
    """A sentence each for the method, the prior, the errors, the other rows, and the MSE."""
    analysis, observed = estimates.analysis, estimates.layout.observations
    fit, counts = analysis.fit, np.bincount(estimates.layout.status, minlength=len(Status))
    sentences = [
        f"Estimates for {fit.sample.n:,} units were made by {fit.estimator.description}.",
        _prior(reader, estimates),
        fit.sample.errors.explain(),
    ]
    if "neff" in reader.response.labels:
        sentences.append("The sample sizes were effective ones.")
    if observed.transform is not None:
        sentences.append(
            f"The model was fitted on the {observed.transform.name} scale, and the estimates were "
            "mapped back with a correction for bias."
        )
    if fit.sample.units.loss_weights is not None:
        sentences.append("In estimates of risk, the units' errors were given unequal weights.")
    for status, fate in _FATES.items():
        if count := counts[status]:
            units = "One further unit" if count == 1 else f"A further {count:,} units"
            sentences.append(f"{units} {fate.format('was' if count == 1 else 'were')}.")
    sentences.append(f"Mean squared errors were estimated by {mse_source(analysis)}.")
    sentences.append(_INTERVALS[interval])
    if estimates.adjustment:
        sentences.append(f"The estimates were benchmarked {estimates.adjustment}.")
    return " ".join([*sentences, f"The computations used ebformula {version}."])


def _prior(reader: Reader, estimates: Estimates) -> str:
    units = estimates.analysis.fit.sample.units
    text = "Each was drawn towards " + ("a common mean" if reader.names else "zero")
    if covariates := _varying(reader.names):
        text = (
            f"Each was drawn towards a prediction from the covariate{'s' * (len(covariates) > 1)} "
        )
        text += _listed(covariates)
    if (counts := units.errors.counts) is not None:
        text += f", on the {counts.family.link_name} scale"
    if estimates.layout.subsets[0].offset.any() or (counts is not None and counts.offset.any()):
        text += ", plus a known offset"
    if units.shared:
        text += ", with " + _listed([term.explain() for term in units.shared])
    if units.W is not None and (covariates := _varying(reader.scale_names)):
        text += f". The prior's spread depended on {_listed(covariates)}"
    return text + "."


def _varying(names: list[str]) -> list[str]:
    """The terms behind these columns: a factor's levels, or a spline's columns, count once."""
    terms = dict.fromkeys(re.sub(r"\[[^]]*\]|\bC\((\w+)\)", r"\1", name) for name in names)
    names = [name for name in terms if name not in ("Intercept", "const")]
    return names if len(names) <= _NAMED else [*names[:3], f"{len(names) - 3:,} others"]


def _listed(names: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))
