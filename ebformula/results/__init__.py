"""The objects that users hold: labels and delegation, with no numerical code."""
