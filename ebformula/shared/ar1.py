"""A stationary autoregression in time, for each series. Gaps count as lags."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ebformula.numerics.arrays import Indices
from ebformula.shared.term import Parameter, SharedTerm

_LIMIT = 1 - 1e-6


@dataclass(frozen=True, eq=False)
class Ar1(SharedTerm):
    """Covariance A·ρ^lag within a series. Each row's labels are its series and its time."""

    @property
    def parameters(self) -> list[Parameter]:
        """The marginal variance, and ρ. If every lag is even, its sign cannot be told."""
        lags = self._links[1]
        usual = float(np.median(lags))
        least = -_LIMIT if (lags % 2).any() else 0.0
        starts = 0.5 ** (1 / usual), max(-0.5, least + 0.05), 0.95 ** (1 / usual)
        return [Parameter(self.name), Parameter(f"{self.name}: rho", (least, _LIMIT), starts)]

    @cached_property
    def cells(self) -> tuple[Indices, Indices]:
        """The (size, 2) labels of the nodes, in order, and each row's node."""
        series, time = self.labels.T
        first, span = time.min(), np.ptp(time) + 1
        keys, nodes = np.unique(series * span + time - first, return_inverse=True)
        return np.column_stack([keys // span, keys % span + first]), nodes

    @property
    def nodes(self) -> Indices:
        """One for each series at each time that it has a row."""
        return self.cells[1]

    @property
    def size(self) -> int:
        """The number of those."""
        return len(self.cells[0])

    @property
    def has_lags(self) -> bool:
        """Whether any series has two times."""
        return bool(len(self._links[0]))

    @cached_property
    def _links(self) -> tuple[Indices, Indices]:
        """Each node that its series continues from, and the lag to the next."""
        steps = np.diff(self.cells[0], axis=0)
        earlier = np.flatnonzero(steps[:, 0] == 0)
        return earlier, steps[earlier, 1]

    @property
    def pairs(self) -> tuple[Indices, Indices]:
        """The diagonal, and each node with the next."""
        diagonal, earlier = np.arange(self.size), self._links[0]
        return np.append(diagonal, earlier), np.append(diagonal, earlier + 1)

    def entries(self, parameters: Any) -> Any:
        """The precision of a Markov chain with unit variances."""
        earlier, lags = self._links
        sign = -1 if parameters[1].real < 0 else 1
        step = sign ** (lags % 2) * (sign * parameters[1]) ** lags
        diagonal, scaled = np.ones(self.size, step.dtype), step / (1 - step**2)
        diagonal[earlier] += step * scaled
        diagonal[earlier + 1] += step * scaled
        return np.append(diagonal, -scaled)

    def explain(self) -> str:
        """For a paper."""
        return f"a first-order autoregression ({self.describe()})"

    def describe(self) -> str:
        """The number of series and of times."""
        series, times = (len(np.unique(column)) for column in self.cells[0].T)
        return f"{series:,} series over {times:,} times"
