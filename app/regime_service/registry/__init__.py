"""The registry of models and their versions: declaration, comparison, promotion and retirement."""
