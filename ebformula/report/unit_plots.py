"""Figures of the units' estimates. Each takes a table and an optional axes."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from ebformula.numerics.arrays import bulk
from ebformula.report.canvas import BLUE, GREY, ORANGE, axes, dots, figure, legend_above, text, thin

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_LABELLED = 50  # units whose names still fit on an axis
_EXTREMES = 5  # named at each end, among more
_LINES = 40  # that can be followed by eye
_BARS, _POINTS = 300, 20_000


def shrinkage(frame: pd.DataFrame, name: str, ax: "Axes | None") -> "Figure":
    """Lines from some direct estimates to their shrunken ones, between histograms of them all."""
    ax = axes(ax)
    from matplotlib.collections import LineCollection
    from matplotlib.colors import Normalize

    low, high = bulk(frame["direct"].to_numpy())
    low = min(low, frame["estimate"].quantile(0.01))
    high = max(high, frame["estimate"].quantile(0.99))
    many = len(frame) > _LINES
    shown = thin(
        frame[frame["direct"].between(low, high) | (not many)].sort_values("direct"), _LINES
    )
    ends = shown[["direct", "estimate"]].to_numpy()
    segments = list(np.stack([ends, np.broadcast_to([1, 0], ends.shape)], axis=-1))
    lines = LineCollection(segments, norm=Normalize(0, 1), array=shown["gamma"], linewidths=1.2)
    ax.add_collection(lines)
    if many:
        edges = np.linspace(low, high, 50)
        before, after = (np.histogram(frame[k], edges)[0] for k in ("direct", "estimate"))
        for counts, base, side in [(before, 1, 0.45), (after, 0, -0.45)]:
            ax.stairs(
                base + side * counts / max(counts.max(), 1),
                edges,
                baseline=base,
                fill=True,
                color="0.75",
            )
        ax.set_title(
            f"Lines for {len(shown)} of {len(frame):,} units, evenly spaced in rank", loc="left"
        )
    ax.autoscale()
    ax.set_yticks([0, 1], ["shrunken", "direct"])
    ax.set(xlabel=text(name))
    figure(ax).colorbar(lines, ax=ax, label="γ, the weight on a unit's own estimate")
    return figure(ax)


def against_direct(frame: pd.DataFrame, name: str, ax: "Axes | None") -> "Figure":
    """Each shrunken estimate against its direct one, coloured by γ."""
    ax, shown = axes(ax), thin(frame.sort_values("gamma"), _POINTS)
    size = 28 if len(shown) < 100 else 14 if len(shown) < 1000 else 4
    points = ax.scatter(
        shown["direct"],
        shown["estimate"],
        size,
        shown["gamma"],
        vmin=0,
        vmax=1,
        linewidths=0,
        rasterized=len(shown) > 2000,
    )
    middle = float(shown["estimate"].median())
    ax.axline((middle, middle), slope=1, color=GREY, linestyle="--", label="no shrinkage")
    ax.set(xlabel=text(f"{name}, direct"), ylabel=text(f"{name}, shrunken"))
    figure(ax).colorbar(points, ax=ax, label="γ, the weight on a unit's own estimate")
    legend_above(ax)
    return figure(ax)


def variation(cv: pd.DataFrame, threshold: float, ax: "Axes | None") -> "Figure":
    """Each unit's coefficient of variation before and after, in order of the first."""
    ax, ordered = axes(ax), cv.sort_values(["direct", "estimate"])
    shown = thin(ordered.assign(place=np.arange(1, len(cv) + 1)), _POINTS)
    for column, label, colour in [("direct", "direct", GREY), ("estimate", "shrunken", BLUE)]:
        label += f": {(cv[column] < threshold).sum():,} under {threshold:g}"
        ax.plot(shown["place"], shown[column], color=colour, label=label, **dots(len(shown)))
    ax.axhline(threshold, color=ORANGE, linestyle="--")
    values = cv.to_numpy()[np.isfinite(cv.to_numpy())]
    top = max(bulk(values)[1] if len(values) else 0, 1.2 * threshold)
    order = f"{len(cv):,} units, by the direct estimate's CV" + (
        "; those without one last" * cv["direct"].hasnans
    )
    if hidden := int((cv.to_numpy() > top).sum()):
        order += f"\n{hidden:,} points are off the scale"
    ax.set(xlabel=order, ylabel="coefficient of variation", ylim=(0, top))
    legend_above(ax)
    return figure(ax)


def caterpillar(frame: pd.DataFrame, name: str, level: float, ax: "Axes | None") -> "Figure":
    """The estimates in order, with their intervals. Among many, only the extremes are named."""
    ordered, n = frame.sort_values("estimate"), len(frame)
    if n <= _LABELLED:
        named, rest = ordered.assign(place=np.arange(n)), ordered[:0].assign(place=0)
    else:
        named = pd.concat([ordered[:_EXTREMES], ordered[-_EXTREMES:]])
        named["place"] = np.r_[-_EXTREMES:0, 17 : 17 + _EXTREMES]
        rest = thin(ordered[_EXTREMES:-_EXTREMES], _BARS)
        rest = rest.assign(place=np.linspace(0, 16, len(rest)))
    ax = axes(ax, height=max(4.4, 1.2 + 0.18 * n) if n <= _LABELLED else 5.6)
    for part, width, size in [(named, 2, 5), (rest, np.clip(150 / n, 0.5, 2), 2)]:
        skipped = (part["status"] == "not sampled").to_numpy()
        for rows, colour in [(part[~skipped], BLUE), (part[skipped], ORANGE)]:
            ax.hlines(
                rows["place"],
                rows["ci_lower"],
                rows["ci_upper"],
                colour,
                alpha=0.45,
                linewidth=width,
            )
            ax.plot(rows["estimate"], rows["place"], "o", color=colour, markersize=size)
    ax.plot([], [], "o-", color=BLUE, label=f"estimate, {100 * level:g}% interval")
    ax.plot(named["direct"], named["place"], "x", color=GREY, markersize=4, label="direct")
    if (frame["status"] == "not sampled").any():
        ax.plot([], [], "o-", color=ORANGE, label="not sampled")
    others = f"{n - len(named):,} others" + f"\n({len(rest)} drawn)" * (len(rest) < n - len(named))
    ax.set_yticks(
        [*named["place"], *[8][: len(rest)]], [*map(text, named.index), *[others][: len(rest)]]
    )
    ax.set(xlabel=text(name))
    legend_above(ax)
    return figure(ax)
