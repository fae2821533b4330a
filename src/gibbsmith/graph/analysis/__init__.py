"""Analyses of the values that the nodes of a graph can take."""
