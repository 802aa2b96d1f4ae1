"""Whether the data call for a prior that is more flexible than the normal one."""

import numpy as np

from ebformula.protocol import Fit


def beats_normal(flexible: Fit, normal: Fit) -> bool:
    """Whether it gains log n in log-likelihood, as BIC would ask.

    A flexible prior that the data do not call for is sharper than the truth, and an MSE drawn from
    it would be too small.
    """
    return bool(gain(flexible, normal) > np.log(flexible.sample.n))


def gain(flexible: Fit, normal: Fit) -> float:
    """The difference in log-likelihood."""
    ours, theirs = flexible.likelihood(), normal.likelihood()
    assert ours is not None
    assert theirs is not None
    return ours.value - theirs.value
