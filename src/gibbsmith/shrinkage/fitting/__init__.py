"""Fitting of one group of units, and prediction for new units."""
