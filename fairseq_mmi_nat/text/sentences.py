from fairseq_mmi_nat.placeholders.patterns import compiled

FINAL_STOP = compiled(r"(?<![.\s])\s?[.。।]$")
