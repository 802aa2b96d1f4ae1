"""Each unit's population means of the covariates."""

from typing import Any

import numpy as np
import pandas as pd

from ebformula.errors import InputError, warn
from ebformula.inputs.frame import Frame
from ebformula.inputs.labels import as_labels
from ebformula.inputs.messages import listing, refuse
from ebformula.inputs.missing_codes import Screen, Suspect
from ebformula.numerics.arrays import Array
from ebformula.prepare.records import Grouping, Records

_ROUNDED = 0.011  # how far published shares may be from adding up to 1
_FAR = 3.0  # in the covariate's standard deviations


class Population:
    """The table given as `means=`. `places` has the row of each unit in the microdata."""

    def __init__(self, means: Any, unit: Grouping) -> None:
        self.frame = frame = Frame(means.to_frame() if isinstance(means, pd.Series) else means)
        names = list(unit.levels.names)
        if set(names) <= set(frame.names):
            keys = [frame.raw(name) for name in names]
        elif set(names) == set(frame.index.names):
            keys = [frame.index.get_level_values(name) for name in names]
        elif frame.index.names == [None] * len(names) and not isinstance(
            frame.index, pd.RangeIndex
        ):
            keys = [frame.index.get_level_values(k) for k in range(len(names))]
        else:
            raise InputError(f"means must have {listing(names)} as its index or among its columns.")
        labels = pd.MultiIndex.from_arrays([np.asarray(key) for key in keys], names=names)
        self.index = labels if len(names) > 1 else labels.get_level_values(0)
        absent = np.any([np.asarray(pd.isna(key)) for key in keys], axis=0)
        refuse(absent, frame.index, "means has no label for the unit", "Fill it in, or drop them.")
        known = _comparable(self.index)
        refuse(known.duplicated(), self.index, "means repeats a unit", "Give each unit one row.")
        self.places = known.get_indexer(_comparable(unit.levels))
        if (lost := self.places < 0).any():
            raise InputError(
                f"means has no row for {listing(unit.levels[lost])} of {unit.name!r}; its own are "
                f"{listing(self.index, 3)}. Add them, spelled as in the data, or drop their rows."
            )

    def targets(self, records: Records) -> Array:
        """For every unit, its shares of each factor's levels, and then its means of X."""
        shares = [self._shares(factor) for factor in records.factors]
        means = [self._mean(*pair) for pair in zip(records.names, records.X.T, strict=True)]
        return np.column_stack([np.empty((len(self.index), 0)), *shares, *means])

    def _numbers(self, name: str) -> Array:
        values = self.frame.numbers(name, name)
        problem = f"In means, {name!r} is missing or infinite"
        with Screen.of([Suspect(f"means: {name}", values)], self.index):
            refuse(~np.isfinite(values), self.index, problem, "Fill it in, or drop those units.")
        return values

    def _mean(self, name: str, sample: Array) -> Array:
        if name not in self.frame.names:
            raise InputError(
                f"means has no column {name!r}; it has {listing(self.frame.names, 8)}. Each column "
                "of the regression needs its own population mean under that name, since the mean "
                "of log(x) or of x:w does not follow from those of x and w."
            )
        values = self._numbers(name)
        if abs(np.median(values) - sample.mean()) > _FAR * sample.std() > 0:
            warn(
                f"In means, {name!r} is typically {np.median(values):.4g}, but it averages "
                f"{sample.mean():.4g} in the data. Likely causes: totals in place of means, or "
                "percent against a proportion."
            )
        return values

    def _shares(self, factor: Grouping) -> Array:
        """One level may be left out, since the shares add up to 1."""
        shares, wanted = np.full((len(self.index), len(factor)), np.nan), []
        for k, level in enumerate(factor.levels):
            level = ":".join(map(str, level)) if isinstance(level, tuple) else level
            spellings = [f"{factor.name}_{level}", f"{factor.name}_{level}.0"] + [
                f"{name}[{mark}{level}]"
                for name in (factor.name, f"C({factor.name})")
                for mark in ("", "T.")
            ]
            if name := next((each for each in spellings if each in self.frame.names), None):
                shares[:, k] = self._numbers(name)
            else:
                wanted.append(spellings[0])
        if len(wanted) > 1:
            raise InputError(
                f"means needs each unit's share of the levels of {factor.name!r}, all but one of "
                f"{listing(wanted)}. The means of pandas.get_dummies' columns are such shares."
            )
        rest = 1 - np.nansum(shares, axis=1, keepdims=True)
        shares = np.where(np.isnan(shares), rest, shares)
        refuse(
            (shares.min(axis=1) < -_ROUNDED) | (np.abs(shares.sum(axis=1) - 1) > _ROUNDED),
            self.index,
            f"In means, the shares of {factor.name!r} are negative or do not add up to 1",
            "Give proportions, and merge any level that was never sampled with another.",
        )
        return shares / shares.sum(axis=1, keepdims=True)


def _comparable(labels: pd.Index) -> pd.MultiIndex:
    parts = [labels.get_level_values(k).to_series() for k in range(labels.nlevels)]
    return pd.MultiIndex.from_arrays([as_labels(part) for part in parts])
