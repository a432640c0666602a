"""The routes. Each is a few lines over a service function."""
