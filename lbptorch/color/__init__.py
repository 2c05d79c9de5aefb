"""RGB to comparable planes. This is the only package that imports kornia."""
