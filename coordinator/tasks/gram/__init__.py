"""The coordinator's half of `gram`: the dual on the Gram matrix."""
