"""Descriptors declare what to count, and this runs it: on any batch, in any cells, on any back end."""
