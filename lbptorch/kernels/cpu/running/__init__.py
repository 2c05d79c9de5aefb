"""What the CPU does with each tile of an image, and in which order."""
