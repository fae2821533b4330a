"""Updates that draw from a full conditional exactly."""
