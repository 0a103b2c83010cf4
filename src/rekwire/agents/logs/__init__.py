"""Logs of past operation: their rows, where their chains of steps break, and their spaces."""
