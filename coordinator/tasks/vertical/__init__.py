"""What the coordinator computes when sites hold different columns of the same people."""
