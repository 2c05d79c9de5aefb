"""The feature store: extracting into it, and reading it."""
