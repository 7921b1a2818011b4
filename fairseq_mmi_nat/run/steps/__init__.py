"""The steps that fill a run. Each is also an `mmi-nat` command."""
