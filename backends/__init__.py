"""From the IR to an executable."""
