"""Statistical tests of samplers: simulation-based calibration and invariance of conditionals."""
