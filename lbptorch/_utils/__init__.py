"""Small parts that know nothing of LBP."""
