"""Gates and the rotary embedding."""
