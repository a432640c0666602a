"""The dashboard: its static files, their bundler, and the data of its history chart."""
