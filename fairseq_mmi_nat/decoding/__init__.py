"""The options, the one decoder, and the ranking of replies. Nothing here imports torch."""
