"""The episode loop, saved files and run folders."""
