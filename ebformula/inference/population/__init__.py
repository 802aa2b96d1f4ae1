"""Figures about the true values as a population, which the shrunken ones would get wrong."""
