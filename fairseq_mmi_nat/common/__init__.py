"""Helpers that every part uses: files, stored records, flags, progress bars and scripts."""
