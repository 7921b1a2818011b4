"""IBM model 1: the lexical table behind `--backward-model counts`."""
