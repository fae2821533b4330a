"""The code generator and just-in-time compiler: from expressions to machine code through LLVM.

Only this package writes LLVM IR or imports llvmlite. Primitives defined elsewhere may name an LLVM
intrinsic or comparison as their `lowering`.
"""
