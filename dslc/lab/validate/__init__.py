"""Measuring how far a clone is from its original: from `observed`, or from the live server."""
