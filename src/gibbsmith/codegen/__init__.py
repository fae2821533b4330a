"""Code generation for the updates: log densities, segment sums, gradients and sparse solvers."""
