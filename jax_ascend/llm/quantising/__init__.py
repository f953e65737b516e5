"""Making a quantised model without gradients: calibration, smoothing, and the choice of schemes."""
