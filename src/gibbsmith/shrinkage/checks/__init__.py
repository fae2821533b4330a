"""Goodness-of-fit tests of the data against the fitted marginal distribution."""
