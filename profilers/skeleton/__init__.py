"""The skeleton profiler: threads, sockets, system calls and request classes, from a native run."""
