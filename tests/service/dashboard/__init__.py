"""A package, so that its tests share one package-scoped browser and server."""
