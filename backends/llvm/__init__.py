"""The LLVM back end: the IR as LLVM IR, compiled through llvmlite."""
