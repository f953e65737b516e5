"""The largest models and deployments that are accepted, each far above any real one."""

CARDS = 4096  # For tensor parallelism, and again for data parallelism.
CARD_GIGABYTES = 10**6
EXPERTS_IN_ALL_LAYERS = 2**18
CACHED_TOKENS = 2**21  # In all sequences. With the most layers, a slot then still fits 32 bits.
_ANY_OTHER_SIZE = 2**31 - 1
_BY_KEY = {
    key: most
    for most, keys in {
        1024: "num_hidden_layers num_nextn_predict_layers num_mtp_layers",
        8192: "num_experts num_local_experts n_routed_experts n_shared_experts "
        "num_attention_heads num_key_value_heads head_dim qk_rope_head_dim qk_nope_head_dim "
        "v_head_dim",
        2**20: "hidden_size intermediate_size moe_intermediate_size q_lora_rank kv_lora_rank",
        2**24: "vocab_size",
    }.items()
    for key in keys.split()
}
SIZES = tuple(_BY_KEY)


def largest(key: str) -> int:
    """The limit on an integer in config.json or in a description."""
    return _BY_KEY.get(key, _ANY_OTHER_SIZE)
