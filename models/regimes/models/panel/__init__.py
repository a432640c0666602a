"""The models of a panel's criteria, whose series have no price."""
