"""Transition distributions of the hidden state, one family per module."""
