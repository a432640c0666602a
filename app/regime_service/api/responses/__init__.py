"""The service functions behind the routes. They parse, cache and serialize; `predictions/` computes."""
