"""Numerical tools on plain arrays. Responses carry a leading batch axis."""
