"""A layer's attention, as the operator calls that a server makes for it.

A *route* is one such chain of calls, from the result of the first projection to the input of the
last. `grouped` and `latent` have the chips' routes, `portable` one that takes any model, and
`routes` chooses. `batch` has what all layers of one pass share, and `cache` what passes share.
"""
