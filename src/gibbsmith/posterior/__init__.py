"""Posterior draws: storage, convergence diagnostics, summaries and Bayes estimates."""
