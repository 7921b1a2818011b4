"""The steps that fill a run. Each is a command of its own, which `train` launches as a stage."""
