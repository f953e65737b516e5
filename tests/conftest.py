import jax

# Strict modes expose accidental upcasts and broadcasts, and users may have them on.
jax.config.update("jax_numpy_dtype_promotion", "strict")
jax.config.update("jax_numpy_rank_promotion", "raise")
