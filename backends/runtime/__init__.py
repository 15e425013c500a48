"""The C runtime that every clone links."""
