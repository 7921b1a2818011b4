"""`mmi-nat train`: which steps a run needs, launching them, and the record of each."""
