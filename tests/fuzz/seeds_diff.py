"""Seeds for the pairing of names."""


def seeds_pairing():
    for name in (
        "model.layers.0.self_attn.q_proj.weight",
        "state_dict/module._orig_mod.model.layers.31.self_attn.k_proj.bias",
        "layers.4294967295.mlp.experts.7.down_proj.weight",
        "model.layers.1.block_sparse_moe.experts.0.w3.weight",
        "lm_head.weight",
    ):
        yield bytes([4, 16]) + name.encode()
