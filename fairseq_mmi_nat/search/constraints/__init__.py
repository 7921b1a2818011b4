"""Banned words, required words and prefixes, as automata that a search can follow."""
