"""Conversion of a fit to tables, CODA files, ArviZ objects and saved files."""
