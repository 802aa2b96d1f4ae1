"""A sample of the pairings, in which every kind of error, term and method has its turn."""

from itertools import cycle

import pairings
import pytest

from ebformula.estimators.names import METHODS

JOINT = ["default", "reml", "ml", "sure2", "auto"]
INDEPENDENT = [name for name in pairings.ERRORS if name != "cov"]


@pytest.mark.parametrize(("errors", "method"), list(zip(cycle(INDEPENDENT), METHODS)))
def test_every_method_takes_independent_errors(errors, method):
    assert pairings.check(errors, "", method)


@pytest.mark.parametrize(
    ("errors", "term", "method"),
    list(zip(pairings.ERRORS, cycle(pairings.TERMS[1:]), cycle(JOINT))),
)
def test_a_term_works_or_is_refused_by_name(errors, term, method):
    counts = errors in ("trials", "population", "neff", "exposure")
    refused = method == "sure2" and (counts or term == "scale")
    assert pairings.check(errors, term, method) is not refused
