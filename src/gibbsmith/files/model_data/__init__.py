"""Readers that convert model data and initial values to named float64 arrays."""
