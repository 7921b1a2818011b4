"""The back end of a packed model, which needs neither torch nor fairseq."""
