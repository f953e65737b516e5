"""Starts the real server with no weights, as one rank of many, to see whether it would start.

`llm.deployment.trials` runs this package as a program. Its modules change vLLM and the device for
good, so each trial gets a forked process.
"""
