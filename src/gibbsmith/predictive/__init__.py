"""Prior and posterior predictive simulation, pointwise log likelihoods, DIC and WAIC."""
