"""PyTorch models to import. Each function gives a model, a maker of its keyword arguments, and their dynamic axes.

A maker takes a batch size and a length, which for images is in units of 8 pixels.
"""

import itertools
from collections import OrderedDict

from huggingface_hub import hf_hub_download
from oracles import MINILM, hub_model, need

torch, transformers = need("torch"), need("transformers")
nn, ANY = torch.nn, torch.export.Dim.DYNAMIC
VIT, RESNET, T5 = "google/vit-base-patch16-224", "timm/resnet18.a1_in1k", "google-t5/t5-small"
TOKEN_AXES = {"input_ids": {0: ANY, 1: ANY}, "attention_mask": {0: ANY, 1: ANY}}
TINY = {"vocab_size": 300, "hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 2}
TINY |= {"num_attention_heads": 4, "num_key_value_heads": 2, "use_cache": False, "initializer_range": 0.1}


def tokens(batch, length):
    mask = torch.ones(batch, length, dtype=torch.int64)
    mask[1:, length // 2 + 1 :] = 0
    return {"input_ids": torch.randint(5, 300, (batch, length)), "attention_mask": mask}


def images(batch, length):
    return {"input": torch.randn(batch, 3, 8 * length, 8 * length + 16)}


def vit():
    model = transformers.ViTForImageClassification.from_pretrained(hub_model(VIT))
    return model, lambda batch, _: {"pixel_values": torch.randn(batch, 3, 224, 224)}, {"pixel_values": {0: ANY}}


class Residual(nn.Module):
    def __init__(self, inputs, outputs):
        super().__init__()
        stride = outputs // inputs
        self.conv1, self.bn1 = nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False), nn.BatchNorm2d(outputs)
        self.conv2, self.bn2 = nn.Conv2d(outputs, outputs, 3, 1, 1, bias=False), nn.BatchNorm2d(outputs)
        shortcut = [nn.Conv2d(inputs, outputs, 1, stride, bias=False), nn.BatchNorm2d(outputs)]
        self.downsample = nn.Sequential(*shortcut if stride > 1 else [])

    def forward(self, x):
        y = self.bn2(self.conv2(self.bn1(self.conv1(x)).relu_()))
        y += self.downsample(x)
        return y.relu_()


def resnet():
    """timm's weights, under their names. timm itself needs torchvision, which has no build for our PyTorch."""
    layers = {"conv1": nn.Conv2d(3, 64, 7, 2, 3, bias=False), "bn1": nn.BatchNorm2d(64), "act": nn.ReLU(True)}
    layers["pool"] = nn.MaxPool2d(3, 2, 1)
    for i, (inputs, outputs) in enumerate(itertools.pairwise([64, 64, 128, 256, 512]), 1):
        layers[f"layer{i}"] = nn.Sequential(Residual(inputs, outputs), Residual(outputs, outputs))
    layers |= {"mean": nn.AdaptiveAvgPool2d(1), "flatten": nn.Flatten(), "fc": nn.Linear(512, 1000)}
    model = nn.Sequential(OrderedDict(layers))
    model.load_state_dict(need("safetensors.torch").load_file(hf_hub_download(hub_model(RESNET), "model.safetensors")))
    return model, images, {"input": {0: ANY, 2: ANY, 3: ANY}}


def minilm():
    return transformers.AutoModel.from_pretrained(hub_model(MINILM)), tokens, TOKEN_AXES


def t5():
    return transformers.T5EncoderModel.from_pretrained(hub_model(T5)), tokens, TOKEN_AXES


def llama():
    config = transformers.LlamaConfig(**TINY, tie_word_embeddings=True)
    return transformers.LlamaForCausalLM(config), tokens, TOKEN_AXES


def mixtral():
    config = transformers.MixtralConfig(**TINY, num_local_experts=4, num_experts_per_tok=2)
    return transformers.MixtralForCausalLM(config), tokens, TOKEN_AXES


def pixels(batch, _):
    return {"pixel_values": torch.randn(batch, 3, 112, 112)}


def swin():
    config = transformers.SwinConfig(image_size=112, embed_dim=16, depths=[2, 2], num_heads=[2, 4])
    return transformers.SwinForImageClassification(config), pixels, {"pixel_values": {0: ANY}}


def dinov2():
    config = transformers.Dinov2WithRegistersConfig(hidden_size=32, num_hidden_layers=1, num_attention_heads=2)
    return transformers.Dinov2WithRegistersModel(config), pixels, {"pixel_values": {0: ANY}}


def wavlm():
    config = transformers.WavLMConfig(hidden_size=96, num_hidden_layers=2, intermediate_size=64, conv_dim=[16] * 7)

    def sound(batch, length):
        return {"input_values": torch.randn(batch, 1000 * length)}

    return transformers.WavLMModel(config), sound, {"input_values": {0: ANY, 1: torch.export.Dim.AUTO}}


class UNet(nn.Module):
    def __init__(self):
        super().__init__()

        def block(inputs, outputs):
            return nn.Sequential(nn.Conv2d(inputs, outputs, 3, padding=1), nn.GroupNorm(4, outputs), nn.SiLU())

        self.down, self.lower, self.middle = block(3, 16), block(16, 32), block(32, 32)
        self.attention = nn.MultiheadAttention(32, 2, batch_first=True)
        self.spread, self.higher, self.up = nn.ConvTranspose2d(32, 32, 2, 2), block(64, 16), block(32, 16)
        self.head = nn.Conv2d(16, 2, 1)

    def forward(self, input):
        first = self.down(input)
        second = self.lower(nn.functional.max_pool2d(first, 2))
        x = self.middle(nn.functional.avg_pool2d(second, 2))
        pixels = x.flatten(2).mT
        x = x + self.attention(pixels, pixels, pixels, need_weights=False)[0].mT.reshape(x.shape)
        x = self.higher(torch.cat([self.spread(x), second], 1))
        x = nn.functional.interpolate(x, scale_factor=2, mode="bilinear")
        return self.head(self.up(torch.cat([x, first], 1)))


def unet():
    return UNet(), images, {"input": {0: ANY, 2: torch.export.Dim.AUTO, 3: torch.export.Dim.AUTO}}
