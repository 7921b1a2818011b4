"""Exporting a system of a run as a packed model."""
