"""Readers of chat logs: JSON, tables, and plain text that labels its speakers."""
