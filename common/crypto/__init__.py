"""Signatures, masked sums and secret shares."""
