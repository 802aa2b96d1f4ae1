"""The formula language. Only this imports formulaic."""
