"""The commands and their options. Each imports its work when it runs, which keeps `--help` fast."""
