"""Answering calls to an expensive function from a model, where it knows."""
