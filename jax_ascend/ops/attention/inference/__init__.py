"""`fused_infer_attention_score` and its three relatives, which differ only in names and limits.

Each describes its call as a `request.Request`, and passes that through the checks of `scope`,
`shapes`, `lengths`, `masks` and `int8`. `recipe` makes them in order, and gives the kernel.
"""
