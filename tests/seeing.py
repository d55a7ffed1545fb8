"""The tiny Llama with an encoder of pictures, as a SmolVLM checkpoint. It needs no PyTorch."""

import json

import safetensors.numpy
from support import normal
from tiny_models import WIDTH, llama_weights, write_llama

MARKERS = ["<image>", "<fake_token_around_image>", "<global-img>"]
TEMPLATE = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{% if m.content is string %}{{ m.content }}{% else %}"
    "{% for part in m.content %}{{ '<image>' if part.type == 'image' else part.text }}{% endfor %}{% endif %}"
    "<|im_end|>\n{% endfor %}<|im_start|>assistant\n"
)


def _vision_weights(hidden, seed):
    layer = {f"self_attn.{name}_proj": (32, 32) for name in ("q", "k", "v", "out")}
    layer |= {"layer_norm1": (32,), "layer_norm2": (32,), "mlp.fc1": (hidden, 32), "mlp.fc2": (32, hidden)}
    biased = {f"encoder.layers.0.{name}": shape for name, shape in layer.items()}
    biased |= {"embeddings.patch_embedding": (32, 3, 8, 8), "post_layernorm": (32,)}
    shapes = {f"vision_model.{name}.weight": shape for name, shape in biased.items()}
    shapes |= {f"vision_model.{name}.bias": shape[:1] for name, shape in biased.items()}
    shapes["vision_model.embeddings.position_embedding.weight"] = (16, 32)
    shapes["connector.modality_projection.proj.weight"] = (WIDTH, 4 * 32)
    return {
        f"model.{name}": normal(*shape, seed=100 * seed + i) * 0.1 for i, (name, shape) in enumerate(shapes.items())
    }


def write_seeing(folder, seed=0, hidden=64):
    """Each seed gives another encoder for the same text model."""
    write_llama(folder, TEMPLATE, MARKERS)
    vision = {"hidden_size": 32, "intermediate_size": hidden, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = {
        "model_type": "idefics3",
        "text_config": json.loads((folder / "config.json").read_text()),
        "vision_config": vision | {"image_size": 32, "patch_size": 8},
        "scale_factor": 2,
    }
    processor = {"size": {"longest_edge": 32}, "max_image_size": {"longest_edge": 32}, "do_image_splitting": False}
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "preprocessor_config.json").write_text(json.dumps(processor))
    text = {name.replace("model.", "model.text_model."): weight for name, weight in llama_weights().items()}
    safetensors.numpy.save_file(text | _vision_weights(hidden, seed), folder / "model.safetensors")
    return folder
