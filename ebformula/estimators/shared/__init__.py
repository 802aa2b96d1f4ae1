"""Fits that go through the sparse solver: shared terms, and several large factors."""
