"""Finite problems that begin with a controller: advice from its logs, and a shield around it."""
