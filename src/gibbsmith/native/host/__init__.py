"""The host process and machine: its CPU, BLAS threads and garbage collector."""
