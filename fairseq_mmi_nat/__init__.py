"""Non-autoregressive generation with maximum mutual information, as a fairseq plugin."""
