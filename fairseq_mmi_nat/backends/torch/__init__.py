"""The back end of a run, which runs its checkpoints with PyTorch."""
