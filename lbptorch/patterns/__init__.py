"""The geometry of a pattern as plain data, which every back end reads."""
