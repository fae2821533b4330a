"""Symbolic derivation of full conditional distributions from the joint log density."""
