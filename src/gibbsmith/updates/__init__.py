"""Transition kernels that leave the posterior invariant, and the interface that they implement."""
