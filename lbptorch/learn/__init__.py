"""What is fitted: heads, the selector, transforms, and the classifier that joins them to a descriptor."""
