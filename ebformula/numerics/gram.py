"""Stacks of weighted cross-product matrices X′WX, with the columns of one large factor absorbed."""

from dataclasses import dataclass

import numpy as np

from ebformula.numerics.arrays import Array, transpose

# Keeps the factorisation defined when the weights span more digits than a float holds.
_RIDGE = 1e-14
_LARGE = 24  # the order from which a loop over triangular inverses beats one general call


@dataclass(frozen=True, eq=False)
class Gram:
    """Matrices [[diag(diagonal), border], [border′, core]] of order p = L + q. Usually L is 0."""

    diagonal: Array  # (K, L)
    border: Array  # (K, L, q)
    core: Array  # (K, q, q)

    def combine(self, weights: Array) -> "Gram":
        """One weighted sum of the K matrices for each row of `weights`."""

        def mix(part: Array) -> Array:
            return (weights @ part.reshape(len(part), -1)).reshape(len(weights), *part.shape[1:])

        return Gram(mix(self.diagonal), mix(self.border), mix(self.core))

    def dense(self) -> Array:
        """The (K, p, p) matrices."""
        levels = self.diagonal.shape[1]
        block = self.diagonal[:, None] * np.eye(levels)
        return np.block([[block, self.border], [transpose(self.border), self.core]])

    def quadratic(self, vectors: Array) -> Array:
        """v′Gv for (K, m, p) vectors."""
        head, tail = np.split(vectors, [self.diagonal.shape[1]], axis=-1)
        rest = (2 * head @ self.border + tail @ self.core) * tail
        return (head**2 * self.diagonal[:, None]).sum(axis=-1) + rest.sum(axis=-1)

    def factor(self) -> "Factor":
        """Eliminate the diagonal block, and take the Cholesky root of what is left."""
        ratio = self.border / self.diagonal[..., None]
        reduced = self.core * (1 + _RIDGE * np.eye(self.core.shape[-1]))
        if ratio.size:
            reduced -= transpose(ratio) @ self.border
        return Factor(self.diagonal, ratio, _inverse_root(reduced))


@dataclass(frozen=True, eq=False)
class Factor:
    """A factorised `Gram`."""

    diagonal: Array  # (K, L)
    ratio: Array  # (K, L, q)
    whitener: Array  # (K, q, q): the inverse of the Cholesky root

    def solve(self, vectors: Array) -> Array:
        """G⁻¹v for (K, m, p) vectors."""
        levels = self.diagonal.shape[1]
        if not levels:
            return vectors @ transpose(self.whitener) @ self.whitener
        head, tail = vectors[..., :levels], vectors[..., levels:]
        tail = (tail - head @ self.ratio) @ transpose(self.whitener) @ self.whitener
        head = head / self.diagonal[:, None] - tail @ transpose(self.ratio)
        return np.concatenate([head, tail], axis=-1)

    def inverse(self) -> Array:
        """The (K, p, p) inverses."""
        return self.solve(np.eye(sum(self.ratio.shape[1:]))[None])

    def mean_inverse(self, weights: Array) -> Array:
        """Σ_k weights_k G_k⁻¹, without forming each inverse."""
        roots = np.concatenate([-self.whitener @ transpose(self.ratio), self.whitener], axis=-1)
        roots = np.concatenate(roots * np.sqrt(weights)[:, None, None])
        own = np.pad(weights @ (1 / self.diagonal), (0, self.whitener.shape[-1]))
        return roots.T @ roots + np.diag(own)

    def logdet(self) -> Array:
        """The (K,) log determinants."""
        pivots = np.abs(self.whitener.diagonal(axis1=1, axis2=2))
        return np.log(self.diagonal).sum(axis=1) - 2 * np.log(pivots).sum(axis=1)


def _inverse_root(matrices: Array) -> Array:
    """The inverse of each one's Cholesky root."""
    roots = np.asarray(np.linalg.cholesky(matrices), dtype=float)
    if roots.shape[-1] < _LARGE:
        return np.asarray(np.linalg.inv(roots))
    from scipy.linalg.lapack import dtrtri

    for root in roots:
        root.T[:] = dtrtri(root.T, overwrite_c=True)[0]
    return roots
