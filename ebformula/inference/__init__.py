"""Uncertainty and decisions, written against the protocol alone."""
