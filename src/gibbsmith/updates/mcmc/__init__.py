"""Metropolis, elliptical slice and Hamiltonian updates, and wrappers for their target."""
