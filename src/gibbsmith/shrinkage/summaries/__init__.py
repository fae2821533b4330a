"""Posterior summaries of units, ranks and hyperparameters."""
