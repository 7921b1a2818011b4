"""The four symbols with which every fairseq dictionary starts, and their ids."""

SPECIAL_SYMBOLS = ("<s>", "<pad>", "</s>", "<unk>")
BOS, PAD, EOS, UNK = range(len(SPECIAL_SYMBOLS))
END_SYMBOL, UNKNOWN_SYMBOL = SPECIAL_SYMBOLS[EOS], SPECIAL_SYMBOLS[UNK]
