"""Conjugate families, units, populations and hyperpriors of the shrinkage model."""
