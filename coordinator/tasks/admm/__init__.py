"""The coordinator's half of `admm`: consensus ADMM."""
