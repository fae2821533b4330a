"""Estimation of the population by empirical Bayes, quadrature, mixtures and Gibbs sampling."""
