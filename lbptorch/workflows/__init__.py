"""Whole jobs, from files to results. The commands are thin wrappers around these."""
