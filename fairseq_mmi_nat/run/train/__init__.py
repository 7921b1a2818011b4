"""`mmi-nat train`: it plans a run's stages, and launches fairseq's commands and `run.steps`."""
