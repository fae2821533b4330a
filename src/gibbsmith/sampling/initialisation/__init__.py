"""Initial values: user-supplied, generated from the priors, or found by a feasibility search."""
