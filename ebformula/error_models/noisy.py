"""Standard errors that vary more than the errors do, with no sample sizes to say how much."""

from dataclasses import dataclass

from ebformula.error_models.base import ErrorModel
from ebformula.numerics.arrays import Array, Matrix


@dataclass(frozen=True, eq=False, kw_only=True)
class NoisyErrors(ErrorModel):
    """σ² = factor × (se²)^power, with power below 1 and a factor that keeps the mean of se²."""

    revises_variances = True

    power: float
    factor: float

    @property
    def of_unknown_origin(self) -> bool:
        """Their noise has been allowed for."""
        return False

    def extend(
        self, other: ErrorModel, z: Array, variance: Array, X: Matrix | None
    ) -> tuple[Array, ErrorModel]:
        """Flatten any units' variances."""
        return self.factor * variance**self.power, self

    def describe(self) -> str:
        """The power."""
        return f"too noisy to take as given; σ² is proportional to (se²)^{self.power:.2f}"

    def explain(self) -> str:
        """For a paper."""
        return (
            "The standard errors varied more than the estimates' scatter allowed, so each sampling "
            f"variance was taken in proportion to its squared standard error to the power "
            f"{self.power:.2f}, with the same mean."
        )
