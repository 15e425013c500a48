"""Compiles LLVM IR from standard input to the object file that its argument names.

It runs as a process of its own, because LLVM ends the process on an error.
"""

import sys
from pathlib import Path

import llvmlite.binding as llvm


def main() -> None:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    llvm.initialize_native_asmparser()
    module = llvm.parse_assembly(sys.stdin.read())
    module.verify()
    machine = llvm.Target.from_triple(module.triple).create_target_machine(opt=1, reloc="pic", codemodel="small")
    Path(sys.argv[1]).write_bytes(machine.emit_object(module))


if __name__ == "__main__":
    main()
