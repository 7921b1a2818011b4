"""The n-gram language model and the lattice searches."""
