"""From a running server to model objects."""
