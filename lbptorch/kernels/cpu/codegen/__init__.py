"""Compiles each loop of a program to vector instructions, fused with what is done with its results."""
