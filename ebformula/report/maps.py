"""Maps. geopandas draws them, through the shapes that the user brings."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from ebformula.errors import InputError
from ebformula.numerics.arrays import Array, bulk
from ebformula.report.canvas import figure, pyplot, text

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_WIDTH = 9.0  # inches


def choropleths(
    shapes: Any, panels: Mapping[str, Array], across: int, label: str, is_chance: bool, ax: Any
) -> "Figure":
    """A map for each panel, on one scale of colours. An area without a value is grey."""
    from matplotlib.cm import ScalarMappable
    from matplotlib.colors import Normalize

    grid = _grid(shapes, len(panels), across) if ax is None else np.ravel(ax)
    if len(grid) < len(panels):
        raise InputError(f"There are {len(panels)} maps to draw, so ax needs as many axes.")
    values = np.concatenate(list(panels.values()))
    values = values[np.isfinite(values)]
    low, high = 0.0, 1.0
    if len(values) and not is_chance:
        low, high = np.clip(bulk(values), values.min(), values.max())
    scale = ScalarMappable(Normalize(low, high), "RdBu_r" if is_chance else "viridis")
    scale.set_cmap(scale.get_cmap().with_extremes(bad="0.8"))
    for each in grid:
        each.set_axis_off()
    for each, (title, panel) in zip(grid, panels.items(), strict=False):
        colours = scale.to_rgba(np.ma.masked_invalid(panel))
        shapes.plot(ax=each, color=colours, edgecolor="white", linewidth=min(0.5, 100 / len(panel)))
        each.set_title(text(title))
    beyond = int((values < low).any()) + 2 * int((values > high).any())
    extend = ["neither", "min", "max", "both"][beyond]
    figure(grid[0]).colorbar(
        scale,
        ax=list(grid),
        label=text(label),
        shrink=0.8,
        aspect=6 * figure(grid[0]).get_figheight(),
        extend=extend,
    )
    return figure(grid[0])


def _grid(shapes: Any, count: int, across: int) -> Any:
    west, south, east, north = shapes.total_bounds
    tall = np.clip((north - south) / max(east - west, 1e-300), 0.3, 2)
    if shapes.crs is not None and shapes.crs.is_geographic:
        tall /= np.cos(np.radians(np.clip((north + south) / 2, -70, 70)))
    down = -(-count // across)
    width = min((_WIDTH - 1) / across, 5 / tall)
    size = across * width + 1, max(down * (width * tall + 0.4), 2.4)
    return np.ravel(pyplot().subplots(down, across, figsize=size, layout="constrained")[1])
