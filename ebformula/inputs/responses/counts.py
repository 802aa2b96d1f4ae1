"""Counts out of trials, shares with an effective sample size, and counts in an exposure."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from ebformula.error_models.arcsine import ArcsineErrors
from ebformula.error_models.counts import CountErrors
from ebformula.errors import InputError
from ebformula.inputs.messages import refuse
from ebformula.inputs.plausibility import check_events
from ebformula.inputs.responses.base import MISSING_CODES, Response
from ebformula.layout import Observations
from ebformula.numerics.arrays import Array, Indices
from ebformula.numerics.families import Binomial, Family, Poisson
from ebformula.transforms import Arcsine

_LARGEST_COUNT = 1e12  # beyond it the log-likelihood has too few digits
_COUNTS = "trials(n) takes counts out of n; for a proportion, write share ~ ... | neff(n)."
_SHARES = "neff(n) takes proportions: divide percentages by 100, and use trials(n) for counts."
_EVENTS = "exposure(E) takes the count of events, not the rate."


@dataclass(frozen=True)
class Counts(Response):
    """`hits ~ x | trials(n)`, `share ~ x | neff(n)` and `y ~ x | exposure(E)`."""

    def __post_init__(self) -> None:
        super().__post_init__()
        plain = list(self.labels) in (["trials"], ["neff"])
        if self.transform is not None and not (plain and self.transform == "arcsine"):
            raise InputError(
                'Counts have their own transform, the link. Drop transform=; only "arcsine" is '
                "allowed, with trials(n) or neff(n) and no population."
            )

    def observe(self, z: Array, given: Mapping[str, Array], index: pd.Index) -> Observations:
        """A row is sampled if it has a count and a positive size."""
        (kind, size), *_ = given.items()
        if kind == "neff":  # a weighted mean of zeros and ones can leave the range by rounding
            z = np.where(np.abs(z - 0.5) < 0.5 + 1e-12, np.clip(z, 0, 1), z)
        name = f"The {'exposure' if kind == 'exposure' else 'sample size'} {self.error_name!r}"
        refuse(size < 0, index, f"{name} is negative", MISSING_CODES)
        refuse(np.isinf(size), index, f"{name} is infinite", MISSING_CODES)
        events = self._events(z, size, index) if kind == "exposure" else self._hits(z, size, index)
        family = Poisson() if kind == "exposure" else Binomial()
        extreme = (events if kind == "exposure" else size) > _LARGEST_COUNT
        extreme |= (size > 1e30) | ((size > 0) & (size < 1e-30))
        refuse(
            extreme, index, f"{name}, or its count, is out of range", "Counts may be up to 1e12."
        )
        self.warn_if_unused(z, size, index, f"Fill in {self.error_name!r} to have them shrunk.")
        size = np.where((size > 0) & ~np.isnan(z), size, np.nan)
        rate = z + 0 * size if kind == "neff" else events / size
        if self.transform:
            return _arcsine(rate, size, corrected=kind == "trials")
        return _exact(family, rate, size, self._population(given, size, index))

    def _hits(self, z: Array, size: Array, index: pd.Index) -> Array:
        counts = "trials" in self.labels
        limit, remedy = (repr(self.error_name), _COUNTS) if counts else ("1", _SHARES)
        outside = (z < 0) | (z > (size if counts else 1))
        refuse(outside, index, f"{self.z_name!r} is not between 0 and {limit}", remedy)
        if counts and np.nanmax(z, initial=0) <= 1 and np.nanmax(size, initial=0) > 1:
            refuse(z % 1 > 0, index, f"{self.z_name!r} is not a whole number", _COUNTS)
        return z if counts else z * size

    def _events(self, z: Array, size: Array, index: pd.Index) -> Array:
        refuse(
            (z < 0) | np.isinf(z), index, f"{self.z_name!r} is negative or infinite", MISSING_CODES
        )
        problem = f"{self.z_name!r} is positive, but the exposure {self.error_name!r} is zero,"
        refuse((z > 0) & (size == 0), index, problem, "Correct it, or set the count to NaN.")
        broken, product = z % 1 > 1e-9, z * size
        if broken.sum() >= 5 and np.nanmax(np.abs(product - product.round())) < 1e-9:
            # Halves and tenths times a round exposure are whole by chance.
            refuse(broken & (z * 1000 % 1 > 1e-6), index, f"{self.z_name!r} is a rate", _EVENTS)
        return z

    def _population(self, given: Mapping[str, Array], size: Array, index: pd.Index) -> Array:
        if "population" not in given:
            return np.full(len(size), np.inf)
        population, name = given["population"], f"The population {self.labels['population']!r}"
        small = ~(population >= size) & ~np.isnan(size) | (population <= 0)
        problem = f"{name} is missing, zero, or smaller than {self.error_name!r}"
        refuse(small, index, problem, "Give the number of members, or infinity for no limit.")
        return np.where(np.isnan(population), np.inf, population)

    def check(self, observed: Observations, rows: slice | Indices, index: pd.Index) -> None:
        """For the arcsine, events must not be too rare."""
        if self.transform:
            check_events(observed.direct[rows], 0.25 / observed.variance[rows], self.z_name)
            super().check(observed, rows, index)


def _exact(family: Family, rate: Array, size: Array, population: Array) -> Observations:
    variance = family.variance(family.smoothed_rate(rate * size, size)) / size
    errors = CountErrors(
        1 / size,
        checked=False,
        family=family,
        size=np.nan_to_num(size),
        offset=np.zeros(len(size)),
        population=population,
    )
    return Observations(
        rate, np.sqrt(variance * (1 - size / population)), rate, variance, None, errors
    )


def _arcsine(share: Array, size: Array, corrected: bool) -> Observations:
    """Brown's (2008) transform for counts, and the plain arcsine for shares; σ² = 1/4n."""
    inside, variance = (share * size + 0.25) / (size + 0.5), 0.25 / size
    z, se = Arcsine().forward(inside if corrected else share), np.sqrt(inside * (1 - inside) / size)
    return Observations(share, se, z, variance, Arcsine(), ArcsineErrors(variance, size=size))
