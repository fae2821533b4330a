"""Gibbs and Metropolis-Hastings samplers that call user-supplied Python functions."""
