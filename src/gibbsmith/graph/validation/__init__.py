"""Checks and hints that need only the syntax tree and the data."""
