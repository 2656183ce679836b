"""Knowledge graph completion with model-based subsampling, on DGL and PyTorch."""

import lazy_loader

from .runtime import dgl_compat

__version__ = "0.3.0"

# Importing torch, DGL and Numba takes seconds, so each name of __init__.pyi loads on first use.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

dgl_compat.configure_dgl_import()
