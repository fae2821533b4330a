"""Transforms to unconstrained or non-centred coordinates, and the draws that tune them."""
