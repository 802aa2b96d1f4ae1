"""Figures of the fit. Each takes plain arrays or tables, and an optional axes."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from ebformula.numerics.arrays import Array
from ebformula.report.canvas import (
    BLUE,
    GREY,
    ORANGE,
    axes,
    figure,
    legend_above,
    pyplot,
    text,
    thin,
)

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


def gamma_curves(
    curves: Mapping[str, Array], variance: Array, units: Array, ax: "Axes | None"
) -> "Figure":
    """γ against σ² for several fits, over a rug of the units' variances."""
    ax = axes(ax)
    drawn = len(ax.get_legend_handles_labels()[0])
    for k, (label, gamma) in enumerate(curves.items(), start=drawn):
        ax.plot(variance, gamma, label=text(label), linestyle=["-", "--", "-.", ":"][k % 4])
    if not drawn:
        rug = thin(np.sort(units), 300)
        ax.plot(rug, np.full(len(rug), -0.03), "|", color=GREY, alpha=0.5)
    ax.set(
        xlabel="sampling variance σ²",
        ylabel="γ, the weight on a unit's own estimate",
        ylim=(-0.06, 1.03),
    )
    ax.set_xscale("log" if variance[-1] > 30 * variance[0] else "linear")
    ax.legend(frameon=False)
    return figure(ax)


def risk_curve(
    A: Array, sure: Array, direct: float, fitted: float | None, ax: "Axes | None"
) -> "Figure":
    """SURE against A, with the fitted A and the direct estimates' risk."""
    ax = axes(ax)
    ax.plot(A, sure, color=BLUE, label="SURE, without the cost of tuning")
    ax.axhline(direct, color=GREY, linestyle="--", label="direct estimates")
    if fitted is not None:
        ax.axvline(max(fitted, A[0]), color=ORANGE, label=f"fitted A = {fitted:.3g}")
    low = min(sure.min(), direct)
    span = direct - low or direct
    ax.set(xscale="log", xlabel="prior variance A", ylabel="estimated risk")
    ax.set_ylim(low - 0.1 * span, max(min(sure.max(), direct + 2 * span), direct) + 0.4 * span)
    ax.legend(framealpha=1, edgecolor="white")
    return figure(ax)


def plot_comparison(table: pd.DataFrame, ax: "Axes | None" = None) -> "Figure":
    """Draw the table from `EBModel.compare`: each method's risk, relative to the direct estimates'.

    The bars are two standard errors of the paired difference from the best method, so a bar that
    crosses the dashed line marks a method that the data cannot tell from the best.

    Examples
    --------
    >>> import ebformula as ebf
    >>> model = ebf.eb("z ~ 1 | se", ebf.datasets.simulate_xkb(1, n=100))
    >>> len(ebf.plot_comparison(model.compare(["reml", "sure2"])).axes)
    1
    """
    ax = axes(ax, height=1.4 + 0.35 * len(table))
    places, bars = -np.arange(len(table)), 2 * table["difference_se"] / table.loc["direct", "risk"]
    ax.errorbar(table["relative"], places, xerr=bars, fmt="o", color=BLUE)
    ax.axvline(table["relative"].min(), color=GREY, linestyle="--")
    ax.set_yticks(places, [text(label) for label in table.index])
    ax.set(
        xlabel="risk relative to the direct estimates (± 2 se of the gap to the best)",
        ylim=(places[-1] - 0.6, 0.6),
    )
    return figure(ax)


def residuals(values: Array, se: Array, ax: Any) -> "Figure":
    """A normal quantile plot, and the residuals against σ. One axes gets only the first."""
    from scipy.special import ndtri

    panels = np.ravel(
        pyplot().subplots(1, 2, figsize=(9, 4), layout="constrained")[1] if ax is None else ax
    )
    n = len(values)
    style = {"color": BLUE, "markersize": 4 if n < 500 else 2, "rasterized": n > 2000}
    expected = ndtri((np.arange(n) + 0.5) / n)
    panels[0].plot(expected, np.sort(values), "o", **style)
    panels[0].axline((0, 0), slope=1, color=GREY, linestyle="--")
    panels[0].set(xlabel="normal quantile", ylabel="standardised residual")
    for right in panels[1:2]:
        right.plot(se, values, "o", alpha=float(np.clip(20 / n**0.5, 0.04, 0.8)), **style)
        bands = np.array_split(np.argsort(se), min(int(np.clip(n // 25, 2, 20)), n))
        right.plot(
            [np.median(se[k]) for k in bands],
            [values[k].mean() for k in bands],
            color=ORANGE,
            label="local mean",
        )
        right.axhline(0, color=GREY, linestyle="--")
        right.set(xlabel="standard error", xscale="log" if se.max() > 10 * se.min() else "linear")
        right.legend(frameon=False)
    return figure(panels[0])


def prior(
    edges: Array, density: Array, direct: Array, label: str, source: str, ax: "Axes | None"
) -> "Figure":
    """The fitted law of the effects, in fine bins, over a histogram of the direct estimates."""
    ax = axes(ax)
    coarse = np.linspace(edges[0], edges[-1], int(np.clip(2 * len(direct) ** 0.5, 8, 70)))
    counts = np.histogram(direct, coarse)[0]
    heights = counts / len(direct) / np.diff(coarse)
    outside = f" ({len(direct) - counts.sum():,} off the scale)" * bool(counts.sum() < len(direct))
    ax.stairs(heights, coarse, fill=True, color="0.8", label=f"direct estimates{outside}")
    ax.plot((edges[1:] + edges[:-1]) / 2, density, color=BLUE, label=text(f"fitted prior{source}"))
    # A point mass would flatten everything else.
    top = max(heights.max(), min(density.max(), 8 * heights.max()))
    ax.set(xlabel=text(label), ylabel="density", ylim=(0, 1.05 * top))
    legend_above(ax)
    return figure(ax)
