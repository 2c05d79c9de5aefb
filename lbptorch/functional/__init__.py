"""The public functions: checks, batching and normalisation, written once for all back ends."""
