"""Beam search and sampling over the graph lattice of a DAG model."""
