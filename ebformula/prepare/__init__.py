"""Making the estimates and standard errors that a model takes."""
