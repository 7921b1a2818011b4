"""The stages of decoding, on tensors. Axes are named in `fairseq_mmi_nat.tensors`."""
