"""Running a packed model. Nothing here imports torch or fairseq."""
