"""Emission distributions, one family per module, and the numerical routines that they share."""
