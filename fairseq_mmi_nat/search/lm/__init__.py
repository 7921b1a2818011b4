"""The back-off n-gram language model: estimation, the ARPA format, pruning and look-up."""
