"""Running a regressor down a file."""
