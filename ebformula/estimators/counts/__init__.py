"""Binomial and Poisson counts under a normal prior on the link scale."""
