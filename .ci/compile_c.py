"""Compiles the runtime and the Valgrind tool with every warning as an error."""

import subprocess
import tempfile
from pathlib import Path

from dslc.backends.link import LANGUAGE, RUNTIME
from dslc.profilers.body.valgrind import compile_tool, find_valgrind

STRICT = ("-Wall", "-Wextra", "-Werror")

with tempfile.TemporaryDirectory() as scratch:
    subprocess.run(["cc", *LANGUAGE, *STRICT, "-O2", "-c", *sorted(RUNTIME.glob("*.c"))], cwd=scratch, check=True)
    compile_tool(find_valgrind(), Path(scratch), *STRICT)
print("The C compiles without a warning.")
