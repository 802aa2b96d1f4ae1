"""From the arguments that a user gave to the way that they are read."""

from collections.abc import Mapping

from ebformula.errors import InputError
from ebformula.inputs.responses.base import Response
from ebformula.inputs.responses.counts import Counts
from ebformula.inputs.responses.covariance import Covariance, WithCovariance
from ebformula.inputs.responses.estimated import EstimatedStandardErrors
from ebformula.inputs.responses.standard_errors import StandardErrors

_KINDS: dict[tuple[str, ...], type[Response]] = {
    ("se",): StandardErrors,
    ("se", "n"): EstimatedStandardErrors,
    ("se", "n", "df"): EstimatedStandardErrors,
    ("trials",): Counts,
    ("trials", "population"): Counts,
    ("neff",): Counts,
    ("neff", "population"): Counts,
    ("exposure",): Counts,
}


def choose_response(
    z_name: str,
    labels: Mapping[str, str],
    known: bool,
    transform: str | None,
    zero_se: str | None,
    V: Covariance | None,
) -> Response:
    """The kind that takes just these arguments, which come in the order of its spelling."""
    if V is not None and not labels and known is False:
        return WithCovariance(z_name, labels, transform, zero_se, V=V)
    kind = _KINDS.get(tuple(labels)) if V is None else None
    if not isinstance(known, bool) or kind is None or (known and kind is not StandardErrors):
        given = (
            ", ".join(
                [*labels, *["cov"] * (V is not None), *[f"known={known!r}"] * (known is not False)]
            )
            or "none of them"
        )
        raise InputError(
            "Give the errors in one way: se; se with known=True; se with n, and perhaps df; "
            f"trials, and perhaps population; exposure; or cov. Got {given}."
        )
    if known:
        return StandardErrors(z_name, labels, transform, zero_se, known=True)
    return kind(z_name, labels, transform, zero_se)
