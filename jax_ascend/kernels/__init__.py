"""Pure functions of dense arrays. They assume that a contract has checked the call."""
