"""Image files to tensors. ``formats`` picks a reader, which describes the file; ``picture`` makes RGB of its bands."""
