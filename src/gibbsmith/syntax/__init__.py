"""The abstract syntax tree of a model, its printer and its desugaring passes."""
