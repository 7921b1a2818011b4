"""Translating real text: lines are split, read as training had them, and put together again."""
