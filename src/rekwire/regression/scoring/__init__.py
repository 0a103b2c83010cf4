"""The model for rows whose label is not next in line. The order of rows means nothing to it."""
