"""The coordinator's half of `sealed`: Newton's method on secret shares."""
