"""The members of `Results` that add rows up: benchmarks, regions and chosen sets."""

from collections.abc import Mapping
from copy import copy
from numbers import Real
from typing import Any, Self

import numpy as np
import pandas as pd

from ebformula.errors import InputError, check_choice, check_probability, warn
from ebformula.findings import Component
from ebformula.inference.benchmark import METHODS, Benchmarked, Regions
from ebformula.inference.decisions import sum_se
from ebformula.inference.replicates import FULL_REPS, Replication
from ebformula.inputs.frame import Frame, as_series
from ebformula.inputs.messages import listing, refuse
from ebformula.numerics.arrays import Array, Mask
from ebformula.numerics.mixtures import normal_quantile
from ebformula.results.prediction import Prediction

_SURPRISING = 0.001  # the chance, under the model, that any exact target draws a warning


class RegionMembers(Prediction):
    """Weights and groups are a column of the model's data, or a value for each row."""

    def benchmark(
        self,
        target: Any,
        weights: Any = None,
        method: str = "difference",
        by: Any = None,
        total: bool = False,
        exact: bool = False,
    ) -> Self:
        """New results whose weighted mean is the target.

        Parameters
        ----------
        target : float, dict or Series
            One figure or, with `by`, one for each group.
        weights : str or array_like, optional
            A column or a value for each row, such as populations. They are normalised within each
            group. By default they are equal.
        method : {"difference", "ratio", "mse"}
            Add a constant, multiply by one, or move each unit in proportion to its MSE.
        by : str or array_like, optional
            Each row's group.
        total : bool
            Match the weighted sum instead.
        exact : bool
            The targets are the truth, as from a register. A benchmarked figure then has no error,
            and the units lose their common one. Otherwise the MSE gains the squared adjustment.
        """
        check_choice("method", method, METHODS)
        source = self._estimates
        regions, labels = read_regions(self._data, source.estimate, weights, by, total)
        targets = read_targets(target, labels)
        adjusted = Benchmarked(
            source.analysis, source.layout, source, regions, targets, method, bool(exact)
        )
        low, high = source.layout.observations.bounds
        refuse(
            (adjusted.estimate < low) | (adjusted.estimate > high),
            self._index,
            f"Benchmarking takes the estimate outside [{low:g}, {high:g}]",
            'Check the target\'s units. Near 0, method="ratio" stays in range.',
        )
        if exact and (far := adjusted.surprise > normal_quantile(_SURPRISING / len(labels))).any():
            warn(
                f"The target for {listing(labels[far])} is up to {adjusted.surprise.max():.3g} "
                "standard errors from the model. One of them is wrong, and the MSE assumes that "
                "neither is. Check the target and weights, or drop exact=True."
            )
        results = copy(self)
        results._estimates = adjusted
        return results

    def aggregate(
        self,
        by: Any = None,
        weights: Any = None,
        total: bool = False,
        reps: int = FULL_REPS,
        seed: int = 0,
        n_jobs: int | None = None,
        progress: bool | None = None,
    ) -> pd.DataFrame:
        """Each region's ``estimate``, its ``mse`` and its count of ``units``.

        The MSE is bootstrapped, so it counts the error that areas share through the coefficients.
        The arguments are those of `benchmark` and `risk`.
        """
        estimates = self._estimates
        regions, labels = read_regions(self._data, estimates.estimate, weights, by, total)
        columns = {
            "estimate": regions.add(estimates.estimate),
            "mse": regions.mse(estimates, Replication(reps, seed, n_jobs, progress)),
            "units": np.bincount(regions.codes),
        }
        return pd.DataFrame(columns, index=labels)

    def expected_value(
        self, chosen: Any, weights: Any = None, alpha: float = 0.05, seed: int = 0
    ) -> pd.Series:
        """The mean true value of some units, free of the winner's curse.

        It is a posterior mean, so it holds however the units were picked from these data.

        Parameters
        ----------
        chosen : float, str or array_like
            A share, such as 0.1 for the tenth with the highest estimates; a column or a value for
            each row that is true or false; or a list of the rows' labels.
        weights : str or array_like, optional
            By default the units count alike.

        Returns
        -------
        Series
            The count of ``units`` and of those ``sampled``, the mean of the latter's ``direct``
            estimates, and the ``estimate`` of the true mean, with its ``se``, ``ci_lower`` and
            ``ci_upper``.
        """
        check_probability("alpha", alpha)
        estimates, frame = self._estimates.unadjusted, self._data
        stakes = 1.0 * _read_chosen(chosen, frame, estimates.estimate)
        if weights is not None:
            stakes[stakes > 0] = frame.weights(weights, "weights", np.flatnonzero(stakes))
        if not stakes.any():
            raise InputError("chosen has no row with a positive weight.")
        whole = read_regions(frame, estimates.estimate, stakes, None, total=False)[0]
        mean, se = whole.add(estimates.estimate)[0], sum_se(estimates, stakes / stakes.sum(), seed)
        direct = estimates.unshrunk[0]
        self._qualify()
        seen = stakes * ~np.isnan(direct)
        ends = mean + np.array([-1, 1]) * normal_quantile(alpha) * se
        figures = {
            "units": np.count_nonzero(stakes),
            "sampled": np.count_nonzero(seen),
            "direct": np.average(np.nan_to_num(direct), weights=seen) if seen.any() else np.nan,
            **Component(mean, se, *np.clip(ends, *estimates.layout.observations.bounds))._asdict(),
        }
        return pd.Series(figures, dtype=float)


def _read_chosen(chosen: Any, frame: Frame, estimate: Array) -> Mask:
    if isinstance(chosen, Real):
        check_probability("A share of the units", chosen)
        ordered = np.sort(estimate[~np.isnan(estimate)])
        return estimate >= ordered[-max(round(float(chosen) * len(ordered)), 1)]
    chosen = list(chosen) if isinstance(chosen, set | frozenset | pd.MultiIndex) else chosen
    given = frame.raw(chosen) if isinstance(chosen, str) else as_series(chosen, "chosen")
    is_mask = pd.api.types.infer_dtype(given) == "boolean"
    if (
        is_mask
        or isinstance(chosen, str)
        or (len(given) == len(frame) > 2 and given.isin([0, 1]).all())
    ):
        marks = frame.numbers(chosen, "chosen")
        refuse(~np.isin(marks, [0, 1]), frame.index, "chosen is not true or false", "Fill it in.")
        return marks == 1
    labels = pd.Index(list(given))
    if (absent := ~labels.isin(frame.index)).any():
        raise InputError(
            f"chosen has {listing(labels[absent])}, but the rows' labels are "
            f"{listing(frame.index, 3)}."
        )
    return frame.index.isin(labels)


def read_regions(
    frame: Frame, estimate: Array, weights: Any, by: Any, total: bool
) -> tuple[Regions, pd.Index]:
    """The regions and their labels. Without `by` there is one."""
    values = np.ones(len(frame)) if weights is None else frame.weights(weights, "weights")
    remedy = "Supply its covariates, or give it a weight of 0 to leave it out."
    refuse(np.isnan(estimate) & (values > 0), frame.index, "There is no estimate", remedy)
    codes, labels = np.zeros(len(frame), dtype=int), pd.Index(["all"])
    if by is not None:
        codes, labels = frame.labels(by, "by", slice(None))
        labels = labels.rename(by if isinstance(by, str) else getattr(by, "name", None))
    empty = np.bincount(codes, values) == 0
    if empty.any():
        raise InputError(
            f"The weights are all zero in {listing(labels[empty])}. Some must be positive."
        )
    return Regions.of(codes, values, total), labels


def read_targets(target: Any, labels: pd.Index) -> Array:
    """One target for each region."""
    if isinstance(target, Mapping | pd.Series):
        given = dict(target.items())
        if len(given) < len(target):
            raise InputError("target has repeated labels. Give one figure for each value of by.")
        if absent := [label for label in labels if label not in given]:
            raise InputError(
                f"target has no figure for {listing(absent)}. Give one for each value of by."
            )
        if extra := [label for label in given if label not in labels]:
            raise InputError(f"target has a figure for {listing(extra)}, which no row belongs to.")
        values = [given[label] for label in labels]
    elif len(labels) == 1 and np.ndim(target) == 0:
        values = [target]
    else:
        raise InputError(
            "target must be one number or, with by=, a dict or Series with one for each group."
        )
    targets = pd.to_numeric(pd.Series(values), errors="coerce").to_numpy(
        dtype=float, na_value=np.nan
    )
    if not np.isfinite(targets).all():
        raise InputError(
            f"target must be a finite number for {listing(labels[~np.isfinite(targets)])}."
        )
    return targets
