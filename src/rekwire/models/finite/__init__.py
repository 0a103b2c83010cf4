"""Models of problems whose observations are integers."""
