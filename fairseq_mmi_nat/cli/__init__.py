"""The `mmi-nat` command: one module per subcommand."""
