"""A folder for the path of each Python that a suite starts."""
