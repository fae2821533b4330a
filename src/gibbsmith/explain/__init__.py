"""Derivations of the full conditionals in the model's notation, rendered as text or LaTeX."""
