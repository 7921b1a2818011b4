"""Readers of published corpora, in the form in which each was released."""
