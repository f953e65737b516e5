"""Speed beside peers and the memory floor. Run `python -m validation.benchmark --help`.

To add a table, put a module with a `SECTION` in this folder. `special_rows.py` is a short example,
and `section.py` describes the parts. Then record it, on each version of JAX, with
`python -m validation.benchmark --only NAME --record`.
"""
