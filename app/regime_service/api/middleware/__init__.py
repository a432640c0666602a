"""What runs before a route: header limits, request logging, authentication and the response cache."""
