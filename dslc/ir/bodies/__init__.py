"""Bodies: from statistics to blocks of instructions. `lower.py` lists the passes."""
