"""Colour Local Binary Patterns as PyTorch modules, on CUDA or CPU."""

import lazy_loader

__version__ = "0.5.0"

# The public names are listed in __init__.pyi; each is imported on first use.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
__all__ = [name for name in __all__ if name != "sklearn"]  # which needs an extra
