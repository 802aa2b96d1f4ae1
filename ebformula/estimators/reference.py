"""Choosing the prior that a flexible method's bootstrap draws from."""

import numpy as np

from ebformula.protocol import Fit


def supported_prior(flexible: Fit, normal: Fit) -> Fit:
    """The flexible prior if it beats the normal one by log n in log-likelihood, as BIC would ask.

    A flexible prior that the data do not call for is sharper than the truth, and an MSE drawn from
    it would be too small.
    """
    ours, theirs = flexible.likelihood(), normal.likelihood()
    assert ours is not None
    assert theirs is not None
    return flexible if ours.value - theirs.value > np.log(flexible.sample.n) else normal
