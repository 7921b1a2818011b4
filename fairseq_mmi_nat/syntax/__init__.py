"""Syntax-based pre-ordering of the source: trees, binarization, rules and word orders."""
