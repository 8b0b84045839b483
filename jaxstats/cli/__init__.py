"""The command line: argument parsing only. Heavy imports wait until a command runs."""
