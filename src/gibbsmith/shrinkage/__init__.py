"""Shrinkage estimation for tables of noisy units, with model checks and risk studies."""
