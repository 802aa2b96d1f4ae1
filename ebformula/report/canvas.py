"""What all figures share."""

from typing import TYPE_CHECKING, Any

import numpy as np

from ebformula.errors import EBFormulaError

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

GREY, BLUE, ORANGE = "0.55", "C0", "C1"


def pyplot() -> Any:
    """matplotlib's, which is optional."""
    try:
        from matplotlib import pyplot
    except ImportError as error:
        raise EBFormulaError("Plots need matplotlib: pip install matplotlib") from error
    return pyplot


def axes(ax: "Axes | None", height: float = 4.4) -> "Axes":
    """The user's, or new ones."""
    return pyplot().subplots(figsize=(6.8, height), layout="constrained")[1] if ax is None else ax


def figure(ax: "Axes") -> "Figure":
    """The root figure, even if the axes are in a subfigure."""
    parent: Any = ax.figure
    return parent.figure


def legend_above(ax: "Axes") -> None:
    """A legend in one row over the axes, where it hides no data."""
    ax.legend(
        frameon=False,
        loc="lower left",
        bbox_to_anchor=(0, 1),
        ncols=4,
        borderaxespad=0.1,
        columnspacing=1.2,
    )


def dots(n: int) -> dict[str, Any]:
    """Marks that still show the density of so many points."""
    return {
        "linestyle": "",
        "marker": "o",
        "markeredgewidth": 0,
        "markersize": 5 if n < 500 else 2.5,
        "alpha": float(np.clip(25 / max(n, 1) ** 0.5, 0.05, 0.85)),
        "rasterized": n > 2000,
    }


def thin(ordered: Any, most: int) -> Any:
    """At most so many evenly spaced units, the extremes included."""
    return ordered.take(
        np.linspace(0, len(ordered) - 1, min(most, len(ordered))).round().astype(int)
    )


def text(label: object) -> str:
    """matplotlib reads text between dollar signs as mathematics."""
    parts = label if isinstance(label, tuple) else [label]
    return ", ".join(map(str, parts)).replace("$", r"\$")
