"""What a site computes when sites hold different people."""
