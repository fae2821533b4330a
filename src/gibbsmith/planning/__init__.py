"""Selection of the base updates, the joint update and the variables to marginalise."""
