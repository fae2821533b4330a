"""Analysis and transformation passes over the plates of a graph."""
