"""The networks. Axes are named in `fairseq_mmi_nat.tensors`."""
