"""Figures. Each takes plain arrays or tables and an optional axes, and returns the figure."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from ebformula.errors import EBFormulaError
from ebformula.numerics.arrays import Array

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_GREY, _BLUE, _ORANGE = "0.55", "C0", "C1"
_LABELLED = 40  # units whose names still fit on an axis
_DRAWN = 200  # units that can still be told apart


def gamma_curves(
    curves: Mapping[str, Array], variance: Array, units: Array, ax: "Axes | None"
) -> "Figure":
    """γ against σ² for several fits, over a rug of the units' variances."""
    ax = _axes(ax)
    drawn = len(ax.get_legend_handles_labels()[0])
    for k, (label, gamma) in enumerate(curves.items(), start=drawn):
        ax.plot(variance, gamma, label=_text(label), linestyle=["-", "--", "-.", ":"][k % 4])
    if not drawn:
        rug = _thin(np.sort(units))
        ax.plot(rug, np.full(len(rug), -0.03), "|", color=_GREY, alpha=0.5)
    ax.set(
        xlabel="sampling variance σ²",
        ylabel="γ, the weight on a unit's own estimate",
        ylim=(-0.06, 1.03),
    )
    ax.set_xscale("log" if variance[-1] > 30 * variance[0] else "linear")
    ax.legend(frameon=False)
    return _figure(ax)


def shrinkage(frame: pd.DataFrame, name: str, ax: "Axes | None") -> "Figure":
    """A line from each direct estimate to its shrunken one, coloured by γ."""
    ax = _axes(ax)
    from matplotlib.collections import LineCollection
    from matplotlib.colors import Normalize

    shown = _thin(frame.sort_values("direct"))
    ends = shown[["direct", "estimate"]].to_numpy()
    segments = list(np.stack([ends, np.broadcast_to([1, 0], ends.shape)], axis=-1))
    lines = LineCollection(
        segments, norm=Normalize(0, 1), linewidths=1.5 if len(shown) < 60 else 0.6
    )
    lines.set_array(shown["gamma"].to_numpy())
    ax.add_collection(lines)
    ax.autoscale()
    ax.set_yticks([0, 1], ["shrunken", "direct"])
    ax.set(xlabel=_text(name), title=_count(shown, frame))
    _figure(ax).colorbar(lines, ax=ax, label="γ")
    return _figure(ax)


def caterpillar(frame: pd.DataFrame, name: str, level: float, ax: "Axes | None") -> "Figure":
    """The estimates in order, with their intervals."""
    ordered = frame.sort_values("estimate").assign(place=np.arange(1, len(frame) + 1))
    shown, named = _thin(ordered), len(frame) <= _LABELLED
    ax = _axes(ax, height=max(4.2, 1 + 0.18 * len(frame) * named))
    interval = f"{100 * level:g}% interval"
    ax.hlines(
        shown["place"],
        shown["ci_lower"],
        shown["ci_upper"],
        color=_BLUE,
        alpha=0.45,
        linewidth=2 if named else 0.8,
        label=interval,
    )
    ax.plot(
        shown["estimate"],
        shown["place"],
        "o",
        color=_BLUE,
        markersize=5 if named else 1.5,
        label="estimate",
    )
    if named:
        ax.plot(shown["direct"], shown["place"], "x", color=_GREY, markersize=4, label="direct")
        ax.set_yticks(shown["place"], [_text(label) for label in shown.index])
    ax.set(
        xlabel=_text(name), ylabel="" if named else "units, by estimate", title=_count(shown, frame)
    )
    ax.legend(frameon=False, loc="lower right")
    return _figure(ax)


def risk_curve(
    A: Array, sure: Array, direct: float, fitted: float | None, ax: "Axes | None"
) -> "Figure":
    """SURE against A, with the fitted A and the direct estimates' risk."""
    ax = _axes(ax)
    ax.plot(A, sure, color=_BLUE, label="SURE, without the cost of tuning")
    ax.axhline(direct, color=_GREY, linestyle="--", label="direct estimates")
    if fitted is not None:
        ax.axvline(max(fitted, A[0]), color=_ORANGE, label=f"fitted A = {fitted:.3g}")
    low = min(sure.min(), direct)
    span = direct - low or direct
    ax.set(xscale="log", xlabel="prior variance A", ylabel="estimated risk")
    ax.set_ylim(low - 0.1 * span, max(min(sure.max(), direct + 2 * span), direct) + 0.4 * span)
    ax.legend(framealpha=1, edgecolor="white")
    return _figure(ax)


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
    ax = _axes(ax, height=1.4 + 0.35 * len(table))
    places, bars = -np.arange(len(table)), 2 * table["difference_se"] / table.loc["direct", "risk"]
    ax.errorbar(table["relative"], places, xerr=bars, fmt="o", color=_BLUE)
    ax.axvline(table["relative"].min(), color=_GREY, linestyle="--")
    ax.set_yticks(places, [_text(label) for label in table.index])
    ax.set(
        xlabel="risk relative to the direct estimates (± 2 se of the gap to the best)",
        ylim=(places[-1] - 0.6, 0.6),
    )
    return _figure(ax)


def residuals(values: Array, se: Array, ax: Any) -> "Figure":
    """A normal quantile plot, and the residuals against σ. One axes gets only the first."""
    from scipy.special import ndtri

    axes = np.ravel(
        _pyplot().subplots(1, 2, figsize=(9, 4), layout="constrained")[1] if ax is None else ax
    )
    n = len(values)
    style = {"color": _BLUE, "markersize": 4 if n < 500 else 2, "rasterized": n > 2000}
    expected = ndtri((np.arange(n) + 0.5) / n)
    axes[0].plot(expected, np.sort(values), "o", **style)
    axes[0].axline((0, 0), slope=1, color=_GREY, linestyle="--")
    axes[0].set(xlabel="normal quantile", ylabel="standardised residual")
    for right in axes[1:2]:
        right.plot(se, values, "o", alpha=float(np.clip(20 / n**0.5, 0.04, 0.8)), **style)
        bands = np.array_split(np.argsort(se), min(int(np.clip(n // 25, 2, 20)), n))
        right.plot(
            [np.median(se[k]) for k in bands],
            [values[k].mean() for k in bands],
            color=_ORANGE,
            label="local mean",
        )
        right.axhline(0, color=_GREY, linestyle="--")
        right.set(xlabel="standard error", xscale="log" if se.max() > 10 * se.min() else "linear")
        right.legend(frameon=False)
    return _figure(axes[0])


def prior(
    edges: Array, mass: Array, direct: Array, label: str, source: str, ax: "Axes | None"
) -> "Figure":
    """The fitted law of the effects over a histogram of the direct estimates, in the same bins."""
    ax = _axes(ax)
    shares = np.histogram(direct, edges)[0] / len(direct)
    ax.stairs(shares, edges, fill=True, color="0.8", label="direct estimates")
    ax.stairs(
        mass, edges, color=_BLUE, linewidth=1.8, label=_text(f"fitted law of the effects{source}")
    )
    ax.set(xlabel=_text(label), ylabel="share of units")
    ax.legend(frameon=False)
    return _figure(ax)


def _pyplot() -> Any:
    try:
        from matplotlib import pyplot
    except ImportError as error:
        raise EBFormulaError("Plots need matplotlib: pip install matplotlib") from error
    return pyplot


def _axes(ax: "Axes | None", height: float = 4.2) -> "Axes":
    return _pyplot().subplots(figsize=(6.8, height), layout="constrained")[1] if ax is None else ax


def _figure(ax: "Axes") -> "Figure":
    figure: Any = ax.figure
    return figure.figure  # the root, if the axes is in a subfigure


def _thin(ordered: Any) -> Any:
    """Evenly spaced units, the extremes included."""
    if len(ordered) <= 2 * _DRAWN:
        return ordered
    return ordered.take(np.linspace(0, len(ordered) - 1, _DRAWN).round().astype(int))


def _count(shown: pd.DataFrame, frame: pd.DataFrame) -> str:
    return (
        ""
        if len(shown) == len(frame)
        else f"{len(shown)} of {len(frame):,} units, evenly spaced in rank"
    )


def _text(label: object) -> str:
    """matplotlib reads text between dollar signs as mathematics."""
    return str(label).replace("$", r"\$")
