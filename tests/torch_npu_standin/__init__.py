"""Tests of the torch_npu stand-in."""
