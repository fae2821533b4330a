"""Text, HTML, plots and reports of a shrinkage result."""
