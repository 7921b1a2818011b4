"""The run folder: opening it, its systems, and everything that fills it."""
