"""Indexes, the nearest-neighbour head, and retrieval metrics."""
