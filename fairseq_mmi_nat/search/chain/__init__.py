"""Searches of a fixed-length lattice with an n-gram language model."""
