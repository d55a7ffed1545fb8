"""Random checkpoints with draft layers, and what llama.cpp guesses with those."""

import ctypes
import json

import numpy as np
import safetensors.numpy
from families import VARIANTS, write_random
from oracles import need
from support import normal
from tiny_models import VOCAB, write_tokenizer

WIDTH = 96


def write_with_draft_layer(folder, variant):
    """A model with one more layer, whose last is then laid out as its makers publish a draft layer."""
    kind, options = VARIANTS[variant]
    text = dict(options.get("text_config", options))
    n_layers, is_qwen = text["num_hidden_layers"], "qwen" in variant
    text["num_hidden_layers"] += 1
    if is_qwen:
        text["layer_types"] = ["linear_attention"] * (n_layers - 1) + ["full_attention"] * 2
    write_random(folder, kind, options | {"text_config": text} if "text_config" in options else text)

    tensors = {}
    for path in folder.glob("*.safetensors*"):
        if path.suffix == ".safetensors":
            tensors |= {name: one.float().numpy() for name, one in need("safetensors.torch").load_file(path).items()}
        path.unlink()
    config = json.loads((folder / "config.json").read_text())
    inner = config.get("text_config", config)
    inner["num_hidden_layers"] = n_layers
    for key in {"layer_types", "mlp_layer_types"} & inner.keys():
        inner[key].pop()

    if is_qwen:
        inner["mtp_num_hidden_layers"] = 1
        parts = {name: name.partition(f".layers.{n_layers}.")[2] for name in tensors}
        tensors = {f"mtp.layers.0.{parts[name]}" if parts[name] else name: one for name, one in tensors.items()}
        names = ["mtp.fc", "mtp.pre_fc_norm_embedding", "mtp.pre_fc_norm_hidden", "mtp.norm"]
    else:
        inner["num_nextn_predict_layers"] = 1
        layer = f"model.layers.{n_layers}"
        names = [f"{layer}.{name}" for name in ("eh_proj", "enorm", "hnorm", "shared_head.norm")]
        tensors[f"{layer}.embed_tokens.weight"] = tensors["model.embed_tokens.weight"]
        tensors[f"{layer}.shared_head.head.weight"] = tensors["lm_head.weight"]
    tensors[f"{names[0]}.weight"] = normal(WIDTH, 2 * WIDTH) / 4
    tensors |= {f"{name}.weight": normal(WIDTH, seed=seed) / 2 for seed, name in enumerate(names[1:])}
    safetensors.numpy.save_file(tensors, folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps(config))


def write_assistant(folder, variant, **changes):
    torch, transformers = need("torch"), need("transformers")
    kind, options = VARIANTS[variant]
    layers = {"num_hidden_layers": 3, "layer_types": ["sliding_attention"] * 2 + ["full_attention"]}
    plain = {"enable_moe_block": False, "use_double_wide_mlp": False, "final_logit_softcapping": None}
    plain |= {"hidden_size_per_layer_input": 0, "vocab_size_per_layer_input": 0}
    text = options | layers | plain | {"model_type": kind, "num_kv_shared_layers": 3, "hidden_size": 64}
    config = transformers.AutoConfig.for_model(
        kind.replace("_text", "_assistant"),
        text_config=text | {"vocab_size": VOCAB} | changes,
        backbone_hidden_size=WIDTH,
    )
    theirs = transformers.AutoModelForCausalLM.from_config(config)
    torch.manual_seed(1)
    for tensor in theirs.state_dict(keep_vars=True).values():
        tensor.data = torch.randn_like(tensor) * 0.25
    theirs.save_pretrained(folder)
    write_tokenizer(folder)
    return theirs.eval()


class Rows(ctypes.Structure):
    _fields_ = (("data", ctypes.c_void_p), ("n_rows", ctypes.c_size_t), ("width", ctypes.c_size_t))


class LlamaCppDrafter:
    """Through llama.h, with caches in F32."""

    def __init__(self, path, draft_path=None):
        self.api = api = need("llama_cpp")
        self.library = ctypes.CDLL(api.llama_cpp._lib._name)
        self.is_assistant = draft_path is not None
        api.llama_backend_init()
        options = api.llama_model_default_params()
        options.load_mtp = True
        self.models = [api.llama_model_load_from_file(bytes(one), options) for one in (path, draft_path or path)]
        assert all(self.models)

    def call(self, name, *arguments, returns=ctypes.c_int):
        function = getattr(self.library, f"llama_{name}")
        function.restype = returns
        return function(*arguments)

    def context(self, model, other=None):
        options = self.api.llama_context_default_params()
        options.n_ctx, options.n_threads, options.n_threads_batch = 256, 1, 1
        options.type_k = options.type_v = options.flash_attn_type = 0
        if other:
            options.ctx_type, options.ctx_other = 1, other.value
        context = ctypes.c_void_p(self.api.llama_init_from_model(model, options))
        assert context
        self.call("set_embeddings_nextn", context, True, bool(other))
        return context

    def decode(self, context, tokens, start, states=None):
        """The logits after the last token, and the hidden state after each."""
        batch = ctypes.c_void_p(self.call("batch_ext_init", context, returns=ctypes.c_void_p))
        for i, token in enumerate(tokens):
            assert self.call("batch_ext_add_token", batch, 0, token) == i
            self.call("batch_ext_set_pos", batch, i, (ctypes.c_int32 * 4)(*[start + i] * 4))
            self.call("batch_ext_set_output_logits", batch, i, True)
            if states is not None:
                row = Rows(states[i].ctypes.data, 1, WIDTH)
                assert self.call("batch_ext_set_embd_state", batch, i, row, returns=ctypes.c_bool)
        assert self.call("process", context, 1, batch) == 0
        self.call("batch_ext_free", batch)

        def row(name, i, size):
            address = self.call(f"get_{name}_ith", context, i, returns=ctypes.POINTER(ctypes.c_float))
            return np.ctypeslib.as_array(address, (size,)).copy()

        return row("logits", -1, VOCAB), [row("embeddings_nextn", i, WIDTH) for i in range(len(tokens))]

    def logits(self, tokens, guesses):
        """Those for the token after `tokens`, and then for the one after each guess."""
        model = self.context(self.models[0])
        drafter = self.context(self.models[1], model)
        _, states = self.decode(model, tokens[:-1], 0)
        last = len(tokens) - 1
        if self.is_assistant:
            results = [self.decode(drafter, tokens[-1:], last, states[-1:])]
        else:
            results = [self.decode(drafter, tokens[1:], 1, states)]
        for i, guess in enumerate(guesses, 1):
            position = last if self.is_assistant else last + i
            results.append(self.decode(drafter, [guess], position, results[-1][1][-1:]))
        self.call("free", drafter)
        self.call("free", model)
        return np.array([logits for logits, _ in results])
