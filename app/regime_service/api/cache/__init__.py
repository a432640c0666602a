"""In-process caches, so that most reads need neither the database nor any computation."""
