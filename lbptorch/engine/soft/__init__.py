"""Soft counts, which have a gradient: any counts in plain torch, and plain LBP in fused kernels."""
