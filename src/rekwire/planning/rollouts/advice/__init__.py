"""Advice from logs: a clone of their controller, and the actor as far as they vouch for it."""
