"""This process: its cores, imports, signals and log messages."""
