"""Closing the loop: builds a clone, measures it, and corrects it until it does what its spec says."""

from dslc.lab.tune.loop import Tuned, tune

__all__ = ["Tuned", "tune"]
