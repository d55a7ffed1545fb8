"""Small random embedders and rerankers: a BERT that needs no oracle, and checkpoints of each family."""

import copy
import json

import numpy as np
import safetensors.numpy
import tokenizers
from oracles import need, prose
from support import normal
from tiny_models import VOCAB, write_tokenizer
from tokenizers.processors import TemplateProcessing

SIZES = {"hidden_size": 96, "num_attention_heads": 3, "num_hidden_layers": 2, "intermediate_size": 160}
SIZES |= {"max_position_embeddings": 640, "vocab_size": VOCAB, "pad_token_id": 0}
ROBERTA = SIZES | {"type_vocab_size": 1, "pad_token_id": 1}
MARKERS = {"bos_token_id": 1, "eos_token_id": 2}
DECODER = SIZES | MARKERS | {"num_key_value_heads": 1, "head_dim": 64}
MODERN = SIZES | MARKERS | {"num_hidden_layers": 4, "local_attention": 16, "cls_token_id": 1, "sep_token_id": 2}
GEMMA = {"use_bidirectional_attention": True, "sliding_window": 32, "query_pre_attn_scalar": 64, "num_hidden_layers": 7}
# The config, and the kind of tokenizer.
ENCODERS = {
    "bert": (SIZES, "wordpiece"),
    "roberta": (ROBERTA, "bpe"),
    "xlm-roberta": (ROBERTA, "unigram"),
    "nomic_bert": (SIZES, "wordpiece"),
    "modernbert": (MODERN, "bpe"),
    "gemma3_text": (DECODER | GEMMA, "bpe"),
    "qwen3": (DECODER, "bpe"),
}
RERANK_TEMPLATE = (
    "{% macro text(role) %}{{ messages | selectattr('role', 'eq', role) | map(attribute='content') | join }}"
    "{% endmacro %}<|im_start|>user\n<Instruct>: {{ text('system') or 'Judge it' }}\n<Query>: {{ text('query') }}\n"
    "<Document>: {{ text('document') }}<|im_end|>\n<|im_start|>assistant\n\n"
)


def write_wordpiece(folder):
    tokenizer = tokenizers.BertWordPieceTokenizer()
    tokenizer.train_from_iterator([prose()[:20000]], VOCAB - 5, show_progress=False)
    tokenizer.save_model(str(folder))
    (folder / "tokenizer_config.json").write_text(json.dumps({"tokenizer_class": "BertTokenizer"}))


def write_markers(folder, kind, vocabulary):
    if vocabulary == "unigram":
        markers, tokenizer = ["<s>", "<pad>", "</s>", "<unk>"], tokenizers.Tokenizer(tokenizers.models.Unigram())
        splitters = [tokenizers.pre_tokenizers.WhitespaceSplit(), tokenizers.pre_tokenizers.Metaspace()]
        tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Sequence(splitters)
        trainer = tokenizers.trainers.UnigramTrainer(
            vocab_size=VOCAB, special_tokens=markers, unk_token="<unk>", show_progress=False
        )
        tokenizer.train_from_iterator(prose()[:20000].split("\n\n"), trainer)
        first, padding, last = markers[:3]
    else:
        write_tokenizer(folder)
        tokenizer = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
        padding, first, last = "<|endoftext|>", "<|im_start|>", "<|im_end|>"
        if kind == "roberta":
            first, padding = padding, first
    single = f"$A {last}" if kind == "qwen3" else f"{first} $A {last}"
    pair = f"{single} {last} $B {last}" if "roberta" in kind else f"{single} $B {last}"
    ids = [(token, tokenizer.token_to_id(token)) for token in (first, last)]
    tokenizer.post_processor = TemplateProcessing(single, pair, ids)
    tokenizer.save(str(folder / "tokenizer.json"))
    options = {"tokenizer_class": "PreTrainedTokenizerFast", "pad_token": padding, "eos_token": last}
    (folder / "tokenizer_config.json").write_text(json.dumps(options))


def write_encoder(folder, kind, maker="AutoModel", **changes):
    torch, transformers = need("torch"), need("transformers")
    options, vocabulary = ENCODERS[kind]
    config = transformers.AutoConfig.for_model(kind, **copy.deepcopy(options) | changes)
    theirs = getattr(transformers, maker).from_config(config)
    torch.manual_seed(0)
    for name, tensor in theirs.named_parameters():
        is_gain = tensor.ndim == 1 and name.endswith("weight") and kind != "gemma3_text"
        tensor.data = torch.randn_like(tensor) * 0.12 + is_gain
    theirs.save_pretrained(folder)
    if vocabulary == "wordpiece":
        write_wordpiece(folder)
    else:
        write_markers(folder, kind, vocabulary)
    return folder


def write_bert(folder, is_reranker=False):
    """In the layout of the first sentence-transformers."""
    folder.mkdir(parents=True)
    width = 64
    shapes = {"embeddings.LayerNorm": (width,)}
    for layer in ("encoder.layer.0", "encoder.layer.1"):
        shapes |= {f"{layer}.attention.self.{part}": (width, width) for part in ("query", "key", "value")}
        shapes |= {f"{layer}.{part}.dense": (width, width) for part in ("attention.output", "intermediate", "output")}
        shapes |= {f"{layer}.{part}.LayerNorm": (width,) for part in ("attention.output", "output")}
    shapes |= {"pooler.dense": (width, width)} | ({"classifier": (1, width)} if is_reranker else {})
    shapes = {
        f"{name}.{kind}": size
        for name, shape in shapes.items()
        for kind, size in [("weight", shape), ("bias", shape[:1])]
    }
    for name, rows in {"word": VOCAB, "position": 512, "token_type": 2}.items():
        shapes[f"embeddings.{name}_embeddings.weight"] = (rows, width)
    weights = {name: normal(*shape, seed=i) / np.float32(4) for i, (name, shape) in enumerate(shapes.items())}
    safetensors.numpy.save_file(weights, folder / "model.safetensors")
    write_wordpiece(folder)

    sizes = {"hidden_size": width, "intermediate_size": width, "num_attention_heads": 2, "num_hidden_layers": 2}
    files = {"config.json": {"model_type": "bert", "max_position_embeddings": 512, **sizes}}
    if not is_reranker:
        modules = {"": "Transformer", "1_Pooling": "Pooling", "2_Normalize": "Normalize"}
        files["modules.json"] = [
            {"path": path, "type": f"sentence_transformers.models.{kind}"} for path, kind in modules.items()
        ]
        files["1_Pooling/config.json"] = {"pooling_mode_mean_tokens": True, "pooling_mode_cls_token": False}
        files["sentence_bert_config.json"] = {"max_seq_length": 256}
        files["config_sentence_transformers.json"] = {"prompts": {"query": "query: "}}
        (folder / "1_Pooling").mkdir()
    for name, values in files.items():
        (folder / name).write_text(json.dumps(values))
    return folder


def scores_of(model, query, documents, **options):
    return np.array([one.score for one in sorted(model.rerank(query, documents, **options), key=lambda one: one.index)])
