"""The public scikit-learn-style estimators. Pickles refer to their modules by name, so those must not move."""
