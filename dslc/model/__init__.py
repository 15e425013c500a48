"""The typed spec, and the schema that reads, checks and prints it."""
