"""Leroux's conditional autoregression, which takes islands and several components."""

from dataclasses import dataclass

from scipy import sparse

from ebformula.numerics.arrays import Matrix
from ebformula.shared.spatial import SpatialTerm
from ebformula.shared.term import Parameter


@dataclass(frozen=True, eq=False)
class Car(SpatialTerm):
    """Precision ((1 − ρ)I + ρ(D − W))/A, on W's pattern made symmetric."""

    def explain(self) -> str:
        """For a paper."""
        return f"Leroux's conditional autoregression between neighbours ({self.describe()})"

    @property
    def parameters(self) -> list[Parameter]:
        """A and ρ."""
        rho = Parameter(f"{self.name}: rho", (0.0, 1 - 1e-6), (0.7, 0.05, 0.99))
        return [Parameter(self.name), rho]

    def coefficients(self) -> list[Matrix]:
        """I, and D − W − I."""
        W = (self.neighbours + self.neighbours.T > 0).astype(float)
        return [sparse.eye_array(self.size), sparse.diags_array(W.sum(axis=1) - 1) - W]
