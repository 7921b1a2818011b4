"""The chat model that comes with the package, and the notice of its data."""
