"""The human evaluation of the paper's section 5.6: blind sheets out, Table 3 in."""
