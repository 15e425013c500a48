"""The IR of all that a service does around its bodies: sockets, threads, routes and steps."""
