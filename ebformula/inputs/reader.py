"""What the formula and array interfaces share: sending each row down its path."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from types import MappingProxyType
from typing import Any

import numpy as np
import pandas as pd

from ebformula.errors import InputError, warn
from ebformula.inputs.frame import Frame
from ebformula.inputs.messages import listing, rows_of
from ebformula.inputs.missing_codes import Extent
from ebformula.inputs.responses.base import Response
from ebformula.layout import Layout, Observations, Status, Subset
from ebformula.numerics.arrays import Array, Indices, Mask, Matrix
from ebformula.numerics.columns import Coordinates
from ebformula.sample import Sample, Units
from ebformula.shared.term import SharedTerm


@dataclass(frozen=True, eq=False)
class Covariates:
    """The matrices of some rows."""

    X: Matrix
    offset: Array
    W: Array | None
    shared: tuple[SharedTerm, ...] = ()
    row_effect: bool = True

    def take(self, rows: Mask | Indices) -> "Covariates":
        """Some of the rows."""
        kept = np.arange(len(self.offset))[rows]
        W, shared = None if self.W is None else self.W[kept], [x.take(kept) for x in self.shared]
        return Covariates(self.X[kept], self.offset[kept], W, tuple(shared), self.row_effect)


class Source(ABC):
    """The covariates of one table."""

    @abstractmethod
    def missing(self) -> dict[str, Mask]:
        """The rows in which each input is missing."""

    @abstractmethod
    def fitted(self, rows: slice | Indices) -> Covariates:
        """The covariates of the rows that are fitted."""

    @abstractmethod
    def others(self, rows: Indices, sampled: Mask) -> tuple[Covariates | None, Indices]:
        """The covariates of those other rows that can have them, and which rows those are."""


class Reader(ABC):
    """A model's way from the user's input to layouts: its own rows now, and new ones later."""

    formula: str | None = None
    frame: Frame
    layout: Layout
    response: Response
    names: list[str]  # of X's columns, aliased ones included
    scale_names: list[str]
    effect_labels: Sequence[pd.Index] = ()  # for each shared term, those of its nodes
    predicts_from_se = False  # whether a covariate is made from the standard error
    extents: Mapping[str, Extent] = MappingProxyType({})  # the company for codes in new rows

    @abstractmethod
    def read(self, data: Any, **arrays: Any) -> tuple[Frame, Layout]:
        """New rows, with everything learned from the fitted ones frozen."""

    @property
    def sample(self) -> Sample:
        """The fitted units."""
        return self.layout.subsets[0].sample

    def lay_out(self, observed: Observations, source: Source, index: pd.Index) -> Layout:
        """Fit the sampled rows that have covariates, and send the rest to prediction."""
        complete, sampled = _complete(source, observed, index), observed.variance > 0
        chosen = complete & sampled
        if not chosen.any():
            raise InputError(
                f"No row has {self.response.z_name!r}, a positive {self.response.error_name!r} and "
                "every covariate, so there is nothing to fit."
            )
        rows = slice(None) if chosen.all() else np.flatnonzero(chosen)
        self.response.check(observed, rows, index[rows])
        subset = _subset(observed, rows, source.fitted(rows), sampled=True)
        self._report_aliasing(subset.sample.units)
        subset = replace(subset, sample=subset.sample.calibrated())
        if subset.sample.units.is_joint and subset.sample.units.W is not None:
            raise InputError("scale= cannot be combined with shared terms or cov(V). Drop one.")
        rest = _predicted(
            subset.sample.units, observed, source, complete & np.isnan(observed.z), index
        )
        return _layout(observed, (subset, *rest))

    def lay_out_new(self, observed: Observations, source: Source, index: pd.Index) -> Layout:
        """Send every row that has covariates to prediction."""
        rows = _complete(source, observed, index) & (observed.variance != 0)
        return _layout(observed, _predicted(self.sample.units, observed, source, rows, index))

    def _report_aliasing(self, units: Units) -> None:
        dropped: list[str] = []
        if len(kept := units.unaliased) < len(self.names):
            dropped += np.delete(self.names, kept).tolist()
        if units.W is not None and units.W.shape[1] < len(units.variance):
            kept = Coordinates.orthonormal(units.W).kept
            dropped += [f"scale: {name}" for name in np.delete(self.scale_names, kept)]
        if dropped:
            warn(
                f"Dropped {listing(dropped)}: aliased, that is, collinear with the other columns. "
                "The estimates are the same without them."
            )


def has_response(
    frame: Frame, z: tuple[str, ...], error: tuple[str, ...], covariates: set[str]
) -> bool:
    """Whether new rows bring their own z. Half a response, or a near miss, is an error."""
    own = [name for name in z if name not in covariates]
    absent = [name for name in (*z, *error) if name not in frame.names]
    present = any(name in frame.names for name in own if name not in error) or not absent
    for name in absent:
        if present or frame.near_miss(name) not in (None, *covariates, *z, *error):
            advice = "New units need both z and se to be shrunk, or no z to get the prior mean."
            raise frame.missing(name, advice)
    return present


def _complete(source: Source, observed: Observations, index: pd.Index) -> Mask:
    """The rows that have every covariate. One warning covers the rest."""
    holes = {
        name: rows & (observed.variance != 0)
        for name, rows in source.missing().items()
        if rows.any()
    }
    lacking = np.any([np.zeros(len(index), dtype=bool), *holes.values()], axis=0)
    if lacking.any():
        names = listing(name for name, rows in holes.items() if rows.any())
        warn(
            f"The covariates {names} are missing in {rows_of(index, lacking)}. Those rows have "
            'status "no covariates": they are left out of the fit, and keep their direct estimates.'
        )
    return ~lacking


def _predicted(
    units: Units, observed: Observations, source: Source, chosen: Mask, index: pd.Index
) -> tuple[Subset, ...]:
    """Subsets for the chosen rows: those with a z, and those without."""
    if not chosen.any():
        return ()
    covariates, rows = source.others(np.flatnonzero(chosen), observed.variance[chosen] > 0)
    if covariates is None:
        return ()
    n, p = units.X.shape
    if (
        p < n
        and units.design.rank < p
        and not (known := units.design.estimable(units.X, covariates.X)).all()
    ):
        warn(
            f"The prior mean in {rows_of(index[rows], ~known)} depends on a column that was "
            "dropped as aliased, such as an empty cell. Its coefficient is taken to be zero."
        )
    sampled = observed.variance[rows] > 0
    return tuple(
        _subset(observed, rows[which], covariates.take(which), has_z)
        for has_z, which in [(True, sampled), (False, ~sampled)]
        if which.any()
    )


def _subset(
    observed: Observations, rows: slice | Indices, covariates: Covariates, sampled: bool
) -> Subset:
    errors, offset = observed.errors.take(rows).with_offset(covariates.offset)
    z = observed.z[rows] - offset if sampled else np.zeros(len(offset))
    variance = observed.variance[rows] if sampled else np.full(len(offset), np.inf)
    # A single trial says nothing of its row's own effect.
    binary = bool(covariates.shared) and errors.counts is not None and errors.counts.is_binary
    units = Units(
        variance,
        covariates.X,
        covariates.W,
        errors,
        shared=covariates.shared,
        row_effect=covariates.row_effect and not binary,
    )
    return Subset(rows, Sample(z[None], units), offset)


def _layout(observed: Observations, subsets: tuple[Subset, ...]) -> Layout:
    status = np.full(len(observed.z), Status.NO_COVARIATES, dtype=np.int8)
    status[observed.variance == 0] = Status.EXACT
    for subset in subsets:
        status[subset.positions] = Status.SHRUNK if subset.sample.observed else Status.NOT_SAMPLED
    return Layout(observed, status, subsets)
