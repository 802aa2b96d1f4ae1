"""Matching rows to the shapes of a map."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from ebformula.errors import InputError
from ebformula.inputs.frame import Frame
from ebformula.inputs.labels import locate
from ebformula.inputs.messages import listing, refuse
from ebformula.numerics.arrays import Array

_MOST_PANELS = 36


def map_panels(
    shapes: Any, frame: Frame, shown: Mapping[str, Array], area: Any, by: Any
) -> tuple[Any, dict[str, Array], int]:
    """The geometry, each panel's title and values in its order, and the panels to a row."""
    if not hasattr(shapes, "total_bounds"):
        raise InputError(f"shapes must be a geopandas GeoDataFrame; got {type(shapes).__name__}.")
    labels = frame.index if area is None else pd.Index(frame.per_row(area, "area"))
    name = area if isinstance(area, str) else labels.name
    known = pd.Index(shapes[name]) if name in getattr(shapes, "columns", ()) else shapes.index
    places = np.arange(len(known)) if known.equals(labels) else locate(known, labels, "the shapes")
    problem = f"The area ({listing(labels[places < 0].unique(), 3)}) has no shape"
    remedy = f"The shapes are labelled {listing(known, 3)}: index them by area, and pass area=."
    refuse(places < 0, frame.index, problem, remedy)
    codes, levels = (
        (0 * places, pd.Index([""])) if by is None else frame.labels(by, "by", slice(None))
    )
    repeated = pd.Index(codes * len(known) + places).duplicated()
    refuse(repeated, frame.index, "An area has several values", 'Give each a map, as by="year".')
    if not 0 < len(levels) * len(shown) <= _MOST_PANELS:
        raise InputError(
            f"A figure takes 1 to {_MOST_PANELS} maps, not {len(levels) * len(shown):,}."
        )
    panels = {}
    for k, level in enumerate(levels):
        for title, values in shown.items():
            panel = np.full(len(known), np.nan)
            panel[places[codes == k]] = values[codes == k]
            panels[f"{title * (len(shown) > 1 or by is None)} {level}".strip()] = panel
    across = len(shown) if len(shown) > 1 else int(np.ceil(len(levels) ** 0.5))
    return shapes.geometry, panels, across
