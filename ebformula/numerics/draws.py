"""Random numbers for a batch of replicates, each from a stream of its own."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.random.bit_generator import ISeedSequence
from numpy.typing import DTypeLike, NDArray

from ebformula.numerics.arrays import Array, Indices, Mask


@dataclass(frozen=True)
class _State(ISeedSequence):
    """Random words that are ready to use. Hashing a seed takes as long as 3,000 normal draws."""

    words: NDArray[np.uint64]

    def generate_state(self, n_words: int, dtype: DTypeLike = np.uint64) -> NDArray[np.uint64]:
        return self.words[:n_words]


def streams(seed: int, replicates: range) -> list[np.random.Generator]:
    """A generator for each replicate, whose state is its own four words of the seed's stream."""
    source = np.random.PCG64(np.random.SeedSequence(seed, spawn_key=[0]))
    words = source.advance(4 * replicates.start).random_raw((len(replicates), 4))
    states: list[Any] = [_State(row) for row in words]
    return [np.random.Generator(np.random.PCG64(state)) for state in states]


@dataclass(frozen=True, eq=False)
class Draws:
    """(R, n) draws, dealt to the units in an `order` that the input's does not affect."""

    streams: Sequence[np.random.Generator]
    order: Indices
    place: Indices  # each unit's place in that order

    def normal(self) -> Array:
        """Standard normals."""
        draws = np.empty((len(self.streams), len(self.order)))
        for row, stream in zip(draws, self.streams, strict=True):
            stream.standard_normal(out=row)
        return draws.take(self.place, axis=1)

    def free(self, count: int) -> Array:
        """(R, count) standard normals that belong to no unit."""
        return np.array([stream.standard_normal(count) for stream in self.streams])

    def uniform(self) -> Array:
        """One uniform number for each replicate: (R, 1)."""
        return np.array([[stream.random()] for stream in self.streams])

    def one_of(self, chances: Array) -> Mask:
        """One unit for each replicate, by these (n,) chances."""
        ends = chances[self.order].cumsum()
        return self.place == np.searchsorted(ends, self.uniform() * ends[-1], side="right")

    def poisson(self, mean: Array) -> Array:
        """Counts with these (R, n) means."""
        pairs = zip(self.streams, np.minimum(mean, 1e18).take(self.order, axis=1), strict=True)
        return np.array([stream.poisson(row) for stream, row in pairs], float)[:, self.place]

    def binomial(self, trials: Array, chance: Array) -> Array:
        """Successes in (n,) whole trials, at (R, n) chances."""
        pairs = zip(self.streams, chance[:, self.order], strict=True)
        n = trials[self.order].astype(int)
        return np.array([stream.binomial(n, row) for stream, row in pairs], float)[:, self.place]
