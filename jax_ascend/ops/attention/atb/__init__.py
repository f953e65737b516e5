"""The attention operators of the ATB library, which write their result into `out`."""
