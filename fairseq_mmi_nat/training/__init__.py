"""`mmi-nat train`: which stages a run needs, their commands, and the record of what is done."""
