"""Plots and the HTML report, from plain arrays and tables."""
