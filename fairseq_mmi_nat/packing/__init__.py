"""Making a packed model from a run."""
