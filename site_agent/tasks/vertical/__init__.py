"""What a site computes when sites hold different columns of the same people."""
