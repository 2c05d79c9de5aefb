"""Layers, the selector, transforms and heads."""
