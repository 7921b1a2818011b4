"""The HTTP service of `mmi-nat serve`."""
