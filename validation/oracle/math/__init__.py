"""The oracle's element-wise operators and layouts."""
