"""The body profiler: everything that a server executes in user space, from one run under Valgrind."""
