"""A site's half of `admm`: consensus ADMM."""
