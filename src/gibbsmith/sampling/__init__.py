"""Run Markov chains: initialisation, burn-in, draw storage and the stopping rule."""
