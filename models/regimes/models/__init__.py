"""The model types. Each is one module, or a package if it has its own filter or sampler.

To add one, subclass `base.RegimeModel` and declare it in `model_types`. Importing this package does not load Numba.
"""

from regimes.models.model_types import MODEL_TYPES, AllModelOptions

__all__ = ["MODEL_TYPES", "AllModelOptions"]
