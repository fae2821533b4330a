"""Detection of the CPU that code is generated for."""

import os
import sys
from functools import cache


@cache
def detect_cpu() -> tuple[str, str]:
    """Return LLVM's name and feature string for the host CPU.

    The environment variable GIBBSMITH_CPU overrides the name; "generic" selects the baseline.
    """
    from llvmlite import binding

    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    if name := os.environ.get("GIBBSMITH_CPU"):
        return name, ""
    return binding.get_host_cpu_name(), binding.get_host_cpu_features().flatten()


@cache
def has_fused_multiply_add() -> bool:
    """Return whether the CPU has a fused multiply-add instruction.

    Every 64-bit ARM CPU has one, although LLVM lists no features on Apple Silicon.
    """
    return get_architecture() == "aarch64" or "+fma" in detect_cpu()[1].split(",")


def get_architecture() -> str:
    """Return LLVM's name for the instruction set, with Apple's "arm64" spelled "aarch64"."""
    from llvmlite import binding

    architecture: str = binding.get_process_triple().partition("-")[0]
    return "aarch64" if architecture.startswith("arm64") else architecture


@cache
def describe_platform() -> str:
    """Return the system and instruction set, which with the vector width determine rounding."""
    suffix = " with FMA" if has_fused_multiply_add() else ""
    return f"{sys.platform} {get_architecture()}{suffix}"


@cache
def get_vector_width() -> int:
    """Return the number of doubles in a SIMD vector."""
    features = detect_cpu()[1].split(",")
    return 8 if "+avx512f" in features else 4 if "+avx" in features else 2
