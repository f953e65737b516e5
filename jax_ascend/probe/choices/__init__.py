"""Each Choice of the manual, with the calls that decide it. A module goes with a page."""

from jax_ascend.probe.choices import attention, caches, evidence, moe, products

CHOICES = [
    *evidence.CHOICES,
    *products.DENSE,
    *products.GROUPED,
    *moe.CHOICES,
    *caches.CHOICES,
    *attention.CHOICES,
]
BY_ROW = {choice.row: choice for choice in CHOICES}
