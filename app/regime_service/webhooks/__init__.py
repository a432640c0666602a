"""Webhook delivery of events: signed, in order, and at least once."""
