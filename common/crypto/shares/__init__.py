"""Arithmetic on values that the sites hold as additive shares modulo 2^64. There is no I/O here.

Each operation is a pair: what a site does, and beside it what the dealer does, named `deal_...`.
Both draw from the same streams in the same order. Arrays have one table row per entry of their
last axis. Costs are for m sites, with 8 bytes a word. docs/sealed.md has the mathematics.
"""
