"""From a formula and a frame, or from arrays, to a `Layout`. Only this imports formulaic."""
