"""The compiled sampler: its sweep loop, monitors and warm-up adaptation."""
