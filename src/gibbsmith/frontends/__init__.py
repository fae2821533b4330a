"""Front ends that translate BUGS text or Python code to the same abstract syntax tree."""
