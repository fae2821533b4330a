"""Process-level services: executors, signal handling, memory limits and progress output."""
