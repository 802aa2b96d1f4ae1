"""Maximum likelihood for counts whose link is t_i ~ N(offset_i + x_i′β, A_i), a batch at a time.

A_i = exp(w_i′α) − shift. With one A for all units the shift is positive, so that A = 0 is an
ordinary bound on α. A normal density's derivative in A is half its second derivative in the mean,
so four derivatives in the mean give the whole gradient and Hessian.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from ebformula.numerics.arrays import Array, Indices, Mask, pieces, transpose
from ebformula.numerics.ascent import newton_step, shorten
from ebformula.numerics.basis import Basis
from ebformula.numerics.families import Family
from ebformula.numerics.gram import Factor
from ebformula.numerics.quadrature import LinkPosterior, node_count

LARGEST_A = 25.0  # an sd of 5 on the link scale: beyond it, rates are all but 0 or 1
SEPARATED = 2000.0  # a variance of x′β that only a level with no events, or no misses, reaches
_ROUNDS = 200
_PATIENCE = 5
_OVERSHOOT = 0.2  # the share of the slope that a step may reverse
_SETTLED = 1e-7  # the gain that a Newton step promises; taking it leaves about the square of this

# For (B, 1) values of A: what is added to the log-likelihood, and its first two derivatives.
Penalty = Callable[[Array], tuple[Array, Array, Array]]


@dataclass(frozen=True, eq=False)
class Curvature:
    """The criterion about one point, with β profiled out."""

    value: Array  # (B,)
    score: Array  # (B, k) in α
    information: Array  # (B, k, k) in α
    move: Array  # (B, p) Newton's step in β, at this α
    drift: Array  # (B, k, p) how the best β changes with α
    gain: Array  # (B,) twice what the step in β promises
    factor: Factor  # the information in β
    precision: Array  # (B, n) each unit's share of it


@dataclass(frozen=True, eq=False)
class CountModel:
    """The design, and the criterion: ℓ, or if `restricted` ℓ − ½ log|I| at the best β."""

    family: Family
    offset: Array  # (n,)
    basis: Basis
    scale: Array  # (k, n) W′, or (1, 1) for one A
    shift: float = 0.0
    restricted: bool = False
    penalty: Penalty | None = None
    most_nodes: int = 60
    ridge: float = 0.0  # on α − centre
    centre: Array | float = 0.0
    fixed: bool = False  # whether α stays where it starts

    def prior_variance(self, alpha: Array) -> Array:
        """A: (B, n), or (B, 1)."""
        A = np.exp(np.minimum(alpha @ self.scale, np.log(LARGEST_A + self.shift))) - self.shift
        return A * (1e-12 * self.shift < A)

    def derivatives(self, y: Array, size: Array, mean: Array, A: Array) -> Array:
        """`LinkPosterior.derivatives` for every unit: (5, B, n)."""
        count, found = min(node_count(A.max()), self.most_nodes), np.empty((5, *y.shape))
        for rows in pieces(y.shape[1], 2 * count * len(y)):
            own = A if A.shape[1] == 1 else A[:, rows]
            posterior = LinkPosterior.of(
                self.family, y[:, rows], size[..., rows], mean[:, rows], own
            )
            found[..., rows] = posterior.derivatives(count).reshape(5, len(y), -1)
        return found

    def curvature(self, y: Array, size: Array, beta: Array, alpha: Array) -> Curvature:
        """The criterion and its derivatives."""
        basis, A = self.basis, self.prior_variance(alpha)
        logs, g1, g2, g3, g4 = self.derivatives(y, size, self.offset + basis.times(beta), A)
        # The derivatives of each unit's log-likelihood: in A, in A and the mean, and twice in A.
        slope, mixed = (g2 + g1**2) / 2, g3 / 2 + g1 * g2
        bend = g4 / 4 + g2**2 / 2 + g1 * (g3 + g1 * g2)
        stretch = A + self.shift  # dA/d(w′α)
        chain = stretch[:, None] * self.scale
        precision = np.maximum(-g2, 1e-30)
        factor = basis.gram(precision).factor()
        both = np.concatenate([g1[:, None], chain * mixed[:, None]], axis=1)
        crossed = basis.cross(both.reshape(-1, y.shape[1])).reshape(*both.shape[:2], -1)
        solved = factor.solve(crossed)
        overlap, value = solved @ transpose(crossed), logs.sum(axis=1)
        score = (chain * slope[:, None]).sum(axis=-1) + overlap[:, 0, 1:]
        if self.restricted:
            leverage = basis.leverage(factor)
            value -= factor.logdet() / 2
            score += (chain * (leverage * (g4 / 2 + g2**2 + g1 * g3))[:, None]).sum(axis=-1) / 2
            score += (solved[:, 1:] @ basis.cross(leverage * g3)[..., None])[..., 0] / 2
        weights = stretch * (stretch * bend + slope)
        if self.scale.shape[1] == 1:
            # Written with the whole score, so that the two corrections are counted here too.
            weights = (stretch**2 * bend).sum(axis=1, keepdims=True) + score
        information = -(weights[:, None] * self.scale) @ self.scale.T - overlap[:, 1:, 1:]
        if self.penalty is not None:
            height, first, second = self.penalty(A)
            value, score = value + height[:, 0], score + stretch * first
            information -= (stretch * (stretch * second + first))[..., None]
        strayed = alpha - self.centre
        return Curvature(
            value - self.ridge * (strayed**2).sum(axis=1) / 2,
            score - self.ridge * strayed,
            information + self.ridge * np.eye(len(self.scale)),
            solved[:, 0],
            solved[:, 1:],
            overlap[:, 0, 0],
            factor,
            precision,
        )

    def maximise(
        self, y: Array, size: Array, beta: Array, alpha: Array
    ) -> tuple[Array, Array, Array, Mask]:
        """Newton's method from a start. Returns β, α, the values, and which members settled.

        A member whose β runs off to infinity is stopped, and has not settled.
        """
        beta, alpha, size = beta.copy(), alpha.copy(), np.broadcast_to(size, y.shape)
        value, before, last_score = np.zeros(len(y)), np.zeros_like(alpha), np.zeros_like(alpha)
        active: Indices = np.arange(len(y))
        settled, overshot = np.zeros((2, len(y)), dtype=bool)
        for done in range(_ROUNDS):
            at = self.curvature(y[active], size[active], beta[active], alpha[active])
            # Among few units the information lacks much of REML's curvature, and steps overshoot.
            # The change in the score then shows what is missing.
            rose, rises = ((x * before[active]).sum(axis=1) for x in (last_score[active], at.score))
            overshot[active] |= rises < -_OVERSHOOT * rose
            if overshot[active].any():
                at = _with_secant(at, before[active] * overshot[active, None], rose - rises)
            step = self._step(at, alpha[active]) * (not self.fixed)
            promised = at.gain + np.abs((step * at.score).sum(axis=1))
            move = at.move + (step[:, None] @ at.drift)[:, 0]
            beta[active] += shorten(move, self.basis.times(move), most=3.0)
            alpha[active] += step
            value[active], before[active], last_score[active] = at.value, step, at.score
            settled[active] = stop = promised <= _SETTLED
            if done >= _PATIENCE:
                stop = stop | (self.basis.leverage(at.factor).max(axis=1) > SEPARATED)
            active = active[~stop]
            if not len(active):
                break
        return beta, alpha, value, settled

    def _step(self, at: Curvature, alpha: Array) -> Array:
        """The step in α, which changes no A + shift more than e²-fold and keeps A in range."""
        step = newton_step(at.score, at.information)
        step = shorten(step, step @ self.scale, most=2.0)
        if self.scale.shape[1] > 1:
            return step
        least = np.log(self.shift) if self.shift else -np.inf
        return np.clip(alpha + step, least, np.log(LARGEST_A + self.shift)) - alpha


def _with_secant(at: Curvature, step: Array, fall: Array) -> Curvature:
    """With as much information along each last step as the fall in the slope there shows."""
    stated = np.einsum("bk,bkj,bj->b", step, at.information, step)
    missing = np.maximum(fall - stated, 0) / np.maximum((step**2).sum(axis=1), 1e-100) ** 2
    added = missing[:, None, None] * step[:, :, None] * step[:, None]
    return replace(at, information=at.information + added)
