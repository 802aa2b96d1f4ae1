"""Checking z and what follows the bar, one file for each way of giving the errors."""
