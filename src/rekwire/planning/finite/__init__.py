"""Counts of what happened in a finite problem, and the plans and bounds drawn from them."""
