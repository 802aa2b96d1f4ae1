"""What the priors that are more flexible than the normal one share: they must earn their trust."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ebformula.estimators.checked import Checked
from ebformula.estimators.guarded import with_tail
from ebformula.protocol import Fit


@dataclass(frozen=True, eq=False)
class FlexibleFit(Fit):
    """A fitted prior that the MSE and decisions rest on only if it beats the normal model.

    One that the data do not call for is sharper than the truth, so its MSE would be too small.
    """

    @cached_property
    def rival(self) -> Fit:
        """The best normal model of the same data."""
        return Checked(noise=False).fit(self.sample)

    @property
    def margin(self) -> float:
        """The log-likelihood by which it must win: log n, as BIC would ask."""
        return float(np.log(self.sample.n))

    @cached_property
    def supported(self) -> bool:
        """Whether it does."""
        return gain(self, self.rival) > self.margin

    def generator(self) -> Fit:
        """The fitted prior if it is supported, and otherwise the normal one with a tail."""
        return self if self.supported else with_tail(self.rival)


def gain(flexible: Fit, normal: Fit) -> float:
    """The difference in log-likelihood."""
    ours, theirs = flexible.likelihood(), normal.likelihood()
    assert ours is not None
    assert theirs is not None
    return ours.value - theirs.value
