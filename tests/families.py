"""Small random checkpoints of each family of language models, made by transformers."""

import copy

from oracles import need
from tiny_models import VOCAB, write_tokenizer

SIZES = {"hidden_size": 96, "num_attention_heads": 6, "num_hidden_layers": 2, "max_position_embeddings": 256}
NEOX = SIZES | {"intermediate_size": 160}
LLAMA = NEOX | {"num_key_value_heads": 2}
LLAMA3 = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
TRAINED = {"original_max_position_embeddings": 64, "rope_theta": 1000.0}
MPT = {"d_model": 96, "n_layers": 2, "max_seq_len": 256}
GRANITE = {"embedding_multiplier": 3.0, "attention_multiplier": 0.1, "residual_multiplier": 0.3, "logits_scaling": 2.0}
GRANITE_4 = {"layer_types": ["attention"] * 2, "num_local_experts": 0, "shared_intermediate_size": 64}
GRANITE_4 |= {"position_embedding_type": "rope", "mamba_n_heads": 8}
GEMMA = LLAMA | {"head_dim": 32, "query_pre_attn_scalar": 32, "sliding_window": 20}
ODD_GEMMA = {"layer_types": ["full_attention", "sliding_attention"], "query_pre_attn_scalar": 9}
GEMMA_ROPE = {
    "sliding_attention": {"rope_type": "default", "rope_theta": 10000.0},
    "full_attention": {"rope_type": "linear", "factor": 8.0, "rope_theta": 1e6},
}
OLMO_ROPE = {
    "sliding_attention": {"rope_type": "default", "rope_theta": 1000.0},
    "full_attention": {"rope_type": "yarn", "factor": 8.0, "attention_factor": 1.2079441541679836} | TRAINED,
}
YARN = {"rope_type": "yarn", "factor": 4.0} | TRAINED
EXPERTS = {"num_experts_per_tok": 3, "moe_intermediate_size": 64}
QWEN_MOE = LLAMA | EXPERTS | {"num_experts": 8}
QWEN_HYBRID = {"head_dim": 32, "linear_key_head_dim": 16, "linear_value_head_dim": 16, "num_hidden_layers": 4}
QWEN_HYBRID |= {"linear_num_key_heads": 2, "linear_num_value_heads": 6}
SHARED = {"shared_expert_intermediate_size": 32}
MIXTRAL = LLAMA | {"num_local_experts": 4, "num_experts_per_tok": 2}
MISTRAL_ROPE = YARN | {"mscale": 1.0, "mscale_all_dim": 1.0, "llama_4_scaling_beta": 0.3}
PHI = LLAMA | {"pad_token_id": 0, "original_max_position_embeddings": 256}
LONG_ROPE = {"rope_type": "longrope", "rope_theta": 1000.0, "partial_rotary_factor": 0.5}
LONG_ROPE |= {"short_factor": [1.0, 1.1, 1.3, 1.5], "long_factor": [1.2, 2.0, 4.0, 9.0]}
MAMBA = {"mamba_n_heads": 12, "mamba_n_groups": 2, "mamba_d_state": 8, "mamba_d_head": 16, "mamba_chunk_size": 32}
MAMBA |= {"layer_types": ["mamba", "attention", "mamba"], "num_hidden_layers": 3, "shared_intermediate_size": 64}
LFM = LLAMA | {"layer_types": ["conv", "full_attention", "conv"], "num_hidden_layers": 3}
ROUTED = LLAMA | EXPERTS | {"n_routed_experts": 8, "first_k_dense_replace": 1, "routed_scaling_factor": 1.5}
GROUPED = {"n_group": 4, "topk_group": 2}
LATENT = ROUTED | {"num_key_value_heads": 6, "kv_lora_rank": 32, "q_lora_rank": 64, "num_hidden_layers": 3}
LATENT |= {"qk_rope_head_dim": 8, "qk_nope_head_dim": 16, "v_head_dim": 24}
LATENT_YARN = {"rope_parameters": YARN | {"mscale": 0.7, "mscale_all_dim": 0.7}}
GEMMA_4 = LLAMA | {"head_dim": 16, "global_head_dim": 32, "sliding_window": 20, "num_hidden_layers": 4}
GEMMA_4 |= {"layer_types": ["sliding_attention", "full_attention"] * 2, "hidden_size_per_layer_input": 0}
GEMMA_4_SMALL = {"hidden_size_per_layer_input": 32, "vocab_size_per_layer_input": VOCAB, "num_kv_shared_layers": 2}
GEMMA_4_SMALL |= {"use_double_wide_mlp": True, "final_logit_softcapping": 9.0}
GEMMA_4_LARGE = {"enable_moe_block": True, "num_experts": 8, "top_k_experts": 3, "moe_intermediate_size": 64}
GEMMA_4_LARGE |= {"attention_k_eq_v": True, "num_global_key_value_heads": 1}
GEMMA_4_UNIFIED = {key: value for key, value in GEMMA_4.items() if key != "hidden_size_per_layer_input"}
GEMMA_4_UNIFIED |= {"attention_k_eq_v": True, "num_global_key_value_heads": 1}
NEMOTRON = {key: value for key, value in LLAMA.items() if key != "num_hidden_layers"} | {"head_dim": 32}
NEMOTRON |= {"mamba_num_heads": 8, "mamba_head_dim": 16, "ssm_state_size": 8, "n_groups": 2, "chunk_size": 32}
NEMOTRON |= {"layers_block_type": ["linear_attention", "mlp", "linear_attention", "full_attention", "mlp"]}
NEMOTRON_MOE = NEMOTRON | EXPERTS | {"moe_shared_expert_intermediate_size": 32, "routed_scaling_factor": 2.5}
NEMOTRON_MOE |= {"layers_block_type": ["linear_attention", "moe", "full_attention", "moe"]}
LFM_3 = LLAMA | {"head_dim": 32, "sliding_window": 20, "num_hidden_layers": 5, "pad_token_id": 0}
# With fewer heads in the indexer, blocks often tie at a score of 0, and PyTorch picks among those as it likes.
QWEN_4 = QWEN_MOE | QWEN_HYBRID | SHARED | {"indexer_n_heads": 16, "indexer_kv_heads": 1, "indexer_head_dim": 32}
QWEN_4 |= {"indexer_budget": 16, "indexer_compress_ratio": 4, "hc_lowrank": 32, "output_gate_type": "sigmoid"}
QWEN_4 |= {"layer_types": ["linear_attention", "indexed_attention"], "num_hidden_layers": 2}
QWEN_4 |= {"ple_layer_ids": [1], "heads_per_ngram": 2, "ngram_vocab_size_base": 100, "split_ngram_parts": 12}
QWEN_4 |= {"partial_rotary_factor": 0.5}
del QWEN_4["intermediate_size"]
# llama.cpp cannot load these, or ignores one of their settings.
BEYOND_LLAMA_CPP = (
    "gptj",
    "yarn with its own ramp",
    "mistral with a window",
    "phi 3 with a window",
    "gemma 3 with its own pattern and scale",
    "qwen3 moe with a dense layer",
    "gpt-oss with an unrounded ramp",
    "deepseek v2 with groups",
    "deepseek v3 with its own magnitude",
    "qwen2 with a window",
    "ministral",
)
VARIANTS = {
    "llama with biases": ("llama", LLAMA | {"attention_bias": True, "mlp_bias": True, "head_dim": 24}),
    "llama 3": ("llama", LLAMA | {"rope_parameters": LLAMA3 | TRAINED}),
    "yarn": ("llama", LLAMA | {"rope_parameters": YARN}),
    "linear": ("llama", LLAMA | {"rope_parameters": {"rope_type": "linear", "factor": 2.0, "rope_theta": 1000.0}}),
    "yarn with its own ramp": (
        "llama",
        LLAMA | {"rope_parameters": YARN | {"beta_fast": 4.0, "beta_slow": 2.0, "truncate": False}},
    ),
    "yarn with an attention factor": ("llama", LLAMA | {"rope_parameters": YARN | {"attention_factor": 1.4}}),
    "dynamic": ("llama", LLAMA | {"rope_parameters": {"rope_type": "dynamic", "factor": 2.0, "rope_theta": 1000.0}}),
    "qwen2": ("qwen2", LLAMA | {"tie_word_embeddings": True}),
    "qwen3": ("qwen3", LLAMA | {"head_dim": 32}),
    "qwen2 with a window": (
        "qwen2",
        LLAMA | {"use_sliding_window": True, "sliding_window": 20, "max_window_layers": 1},
    ),
    "ministral": ("ministral", LLAMA | {"head_dim": 16, "sliding_window": 20, "layer_types": ODD_GEMMA["layer_types"]}),
    "mistral": ("mistral", LLAMA | {"sliding_window": None}),
    "mistral with a window": ("mistral", LLAMA | {"sliding_window": 20}),
    "smollm3": ("smollm3", LLAMA | {"num_hidden_layers": 5, "pad_token_id": 0}),
    "granite": ("granite", LLAMA | GRANITE),
    "granite 4": ("granitemoehybrid", LLAMA | GRANITE | GRANITE_4),
    "gemma 2": ("gemma2", GEMMA | {"attn_logit_softcapping": 2.0, "final_logit_softcapping": 3.0}),
    "gemma 3": ("gemma3_text", GEMMA | {"num_hidden_layers": 7, "rope_parameters": GEMMA_ROPE}),
    "gemma 3 with its own pattern and scale": ("gemma3_text", GEMMA | ODD_GEMMA),
    "olmo 2": ("olmo2", LLAMA),
    "olmo 3": ("olmo3", LLAMA | {"num_hidden_layers": 5, "sliding_window": 20, "rope_parameters": OLMO_ROPE}),
    "glm 4": ("glm4", LLAMA | {"head_dim": 32, "pad_token_id": 0}),
    "qwen2 moe": ("qwen2_moe", QWEN_MOE | SHARED),
    "qwen3 moe": ("qwen3_moe", QWEN_MOE | {"norm_topk_prob": True}),
    "qwen3 moe with a dense layer": ("qwen3_moe", QWEN_MOE | {"mlp_only_layers": [0], "norm_topk_prob": False}),
    "qwen3.5": ("qwen3_5_text", LLAMA | QWEN_HYBRID),
    "qwen3.5 moe": ("qwen3_5_moe_text", QWEN_MOE | QWEN_HYBRID | SHARED),
    "qwen3-next": ("qwen3_next", QWEN_MOE | QWEN_HYBRID | SHARED),
    "mixtral": ("mixtral", MIXTRAL),
    "mistral 3": ("ministral3", LLAMA | {"head_dim": 32, "rope_parameters": MISTRAL_ROPE}),
    "gpt-oss": ("gpt_oss", MIXTRAL | {"head_dim": 32, "sliding_window": 20, "rope_parameters": YARN}),
    "gpt-oss with an unrounded ramp": (
        "gpt_oss",
        MIXTRAL | {"sliding_window": 20, "swiglu_limit": 1.0, "rope_parameters": YARN | {"truncate": False}},
    ),
    "phi 3": ("phi3", PHI),
    "phi 3 with a window": ("phi3", PHI | {"sliding_window": 20}),
    "phi 4 mini": ("phi3", PHI | {"max_position_embeddings": 1024, "rope_parameters": LONG_ROPE}),
    "granite moe": ("granitemoe", MIXTRAL | GRANITE),
    "granite moe with a shared mlp": ("granitemoeshared", MIXTRAL | GRANITE | {"shared_intermediate_size": 64}),
    "granite hybrid": ("granitemoehybrid", LLAMA | GRANITE | MAMBA | {"num_local_experts": 0, "mamba_n_groups": 1}),
    "granite hybrid moe": ("granitemoehybrid", MIXTRAL | GRANITE | MAMBA | {"position_embedding_type": "rope"}),
    "lfm2": ("lfm2", LFM),
    "lfm2 moe": ("lfm2_moe", LFM | EXPERTS | {"num_experts": 8, "num_dense_layers": 1}),
    "lfm3": ("lfm3", LFM_3),
    "nemotron-h": ("nemotron_h", NEMOTRON),
    "nemotron 3": ("nemotron_h", NEMOTRON_MOE | {"moe_latent_size": 32}),
    "qwen4-exp": ("qwen4_exp_text", QWEN_4),
    "glm 4 moe": ("glm4_moe", ROUTED | {"head_dim": 32, "attention_bias": True, "use_qk_norm": True}),
    "deepseek v2": ("deepseek_v2", LATENT | LATENT_YARN | {"q_lora_rank": None}),
    "deepseek v2 with groups": ("deepseek_v2", LATENT | GROUPED | {"topk_method": "group_limited_greedy"}),
    "deepseek v3": ("deepseek_v3", LATENT | GROUPED | LATENT_YARN),
    "deepseek v3 with its own magnitude": ("deepseek_v3", LATENT | GROUPED | {"rope_parameters": YARN}),
    "glm 4.7 flash": ("glm4_moe_lite", LATENT),
    "gemma 4": ("gemma4_text", GEMMA_4),
    "gemma 4 with per-layer inputs": ("gemma4_text", GEMMA_4 | GEMMA_4_SMALL),
    "gemma 4 moe": ("gemma4_text", GEMMA_4 | GEMMA_4_LARGE),
    "gemma 4 unified": ("gemma4_unified_text", GEMMA_4_UNIFIED),
    "gptj": ("gptj", SIZES | {"rotary_dim": 6}),
    "parallel neox": ("gpt_neox", NEOX),
    "serial neox": ("gpt_neox", NEOX | {"use_parallel_residual": False, "rotary_pct": 1.0, "rotary_emb_base": 500}),
    "mpt": ("mpt", MPT | {"n_heads": 4}),
    "mpt with 6 heads and a clamp": ("mpt", MPT | {"n_heads": 6, "attn_config": {"clip_qkv": 1.5}}),
    "starcoder": ("gpt_bigcode", SIZES),
    "starcoder with all heads": ("gpt_bigcode", SIZES | {"multi_query": False}),
}


# A multimodal model: its type, its text model's variant or type and options, and its other settings.
TOWER = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
QWEN_TOWER = {"hidden_size": 32, "intermediate_size": 32, "depth": 1, "num_heads": 2, "out_hidden_size": 96}
IMAGE = {"image_token_id": VOCAB - 1}
MUSE = LLAMA | {"head_dim": 32, "sliding_window": 20, "num_hidden_layers": 4}
QWEN_SECTIONS = {"rope_type": "default", "rope_theta": 1e4, "mrope_section": [6, 5, 5], "mrope_interleaved": True}


def multimodal(kind, text, tower, **options):
    text_kind, text_options = VARIANTS[text] if isinstance(text, str) else text
    return kind, options | {"text_config": text_options | {"model_type": text_kind}, "vision_config": tower}


VARIANTS |= {
    "gemma 3 with vision": multimodal("gemma3", "gemma 3", TOWER, mm_tokens_per_image=4),
    "gemma 4 with vision": multimodal("gemma4", "gemma 4", TOWER | {"num_key_value_heads": 2, "head_dim": 16}),
    "qwen3.5 with vision": multimodal("qwen3_5", "qwen3.5", QWEN_TOWER),
    "qwen3.5 moe with vision": multimodal("qwen3_5_moe", "qwen3.5 moe", QWEN_TOWER),
    "qwen3 with vision": multimodal(
        "qwen3_vl",
        ("qwen3_vl_text", LLAMA | {"head_dim": 32, "rope_parameters": QWEN_SECTIONS}),
        QWEN_TOWER | {"deepstack_visual_indexes": [0]},
    ),
    "mistral 3 with vision": multimodal("mistral3", "mistral 3", TOWER | {"model_type": "pixtral"}, **IMAGE),
    "muse glimmer": multimodal(
        "muse_glimmer", ("muse_glimmer_text", MUSE), TOWER, out_hidden_size=128, projector_hidden_size=32
    ),
}
# More checkpoints around the same text models.
QWEN_2_VL = LLAMA | {"rope_parameters": {"rope_type": "default", "rope_theta": 1e6, "mrope_section": [2, 3, 3]}}
SIBLINGS = {
    "gemma4_unified": multimodal("gemma4_unified", "gemma 4 unified", None),
    "qwen2_vl": multimodal(
        "qwen2_vl", ("qwen2_vl_text", QWEN_2_VL), {"depth": 1, "num_heads": 2, "embed_dim": 32, "hidden_size": 96}
    ),
    "qwen2_5_vl": multimodal("qwen2_5_vl", ("qwen2_5_vl_text", QWEN_2_VL), QWEN_TOWER),
    "qwen3_vl_moe": multimodal(
        "qwen3_vl_moe",
        ("qwen3_vl_moe_text", QWEN_MOE | {"head_dim": 32, "rope_parameters": QWEN_SECTIONS}),
        QWEN_TOWER | {"deepstack_visual_indexes": [0]},
    ),
    "lfm2_vl": multimodal("lfm2_vl", "lfm2", TOWER, projector_hidden_size=32),
    "idefics3": multimodal("idefics3", "llama 3", TOWER, pad_token_id=0),
    "smolvlm": multimodal("smolvlm", "llama 3", TOWER, pad_token_id=0),
}


def write_random(folder, kind, options):
    torch, transformers = need("torch"), need("transformers")
    options = copy.deepcopy(options)
    options.get("text_config", options).update(vocab_size=VOCAB, bos_token_id=1, eos_token_id=2)
    maker = transformers.AutoModelForImageTextToText if "text_config" in options else transformers.AutoModelForCausalLM
    theirs = maker.from_config(transformers.AutoConfig.for_model(kind, **options))
    torch.manual_seed(0)
    for tensor in theirs.state_dict(keep_vars=True).values():
        if tensor.is_floating_point():  # the others are the constants of a hash
            tensor.data = (torch.randn_like(tensor) * 0.25).bfloat16()
    theirs.save_pretrained(folder, max_shard_size="100KB")
    write_tokenizer(folder)
    return theirs


def hidden_from(network, tensors):
    """The names of a file's tensors that are not among the parameters, whole or as what one is computed from."""
    found, waiting = set(), list(network.parameters().values())
    while waiting:
        found.add(tensor := waiting.pop())
        waiting += tensor.sources
    return [name for name, tensor in tensors.items() if tensor not in found]
