"""Simulation studies of the risk and coverage of shrinkage estimators."""
