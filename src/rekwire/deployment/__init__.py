"""Policies as files that run without rekwire."""
