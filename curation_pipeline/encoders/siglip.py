"""SigLIP, the default encoder's architecture, in plain torch.

Importing any model of transformers takes several seconds, since it brings in torch's compiler, torchvision and SciPy.
That is more than all the rest of scoring an image. These modules compute what transformers' `SiglipModel` does, under
the same names and in the same order, so they take its weights as they are and the back end calls both alike.

Each module is made from its tower's part of the model's configuration, with transformers' defaults filled in.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import safetensors.torch
import torch
import torch.nn.functional as F
from torch import nn

Config = Mapping[str, Any]


def is_siglip(config: Config) -> bool:
    """Whether a model's configuration is one that `Siglip` computes. SigLIP 2's of a fixed resolution are, too."""
    if config["model_type"] != "siglip" or not config["vision_config"].get("vision_use_head", True):
        return False
    if config.get("quantization_config"):  # such weights have the usual names, but mean nothing without their scales
        return False
    return all(config[tower]["hidden_act"] == "gelu_pytorch_tanh" for tower in ("text_config", "vision_config"))


def load_siglip(config: Config, weights_file: Path) -> "Siglip | None":
    """Returns the model in float32, or None if the safetensors file does not hold all its weights by their names.

    The file is mapped into memory, so a tower whose weights are float32 is not read until it runs.
    """
    with torch.device("meta"):  # which makes no weights, random or other
        model = Siglip(config)
    names = model.state_dict().keys()
    stored = safetensors.torch.load_file(weights_file)
    if not names <= stored.keys():
        return None
    model.load_state_dict({name: stored[name].float() for name in names}, assign=True)
    return model


class TowerOutput(NamedTuple):
    """A tower's pooled vectors [n, width], and if asked for, the tokens [n, tokens, width] around each block."""

    pooler_output: torch.Tensor
    hidden_states: list[torch.Tensor]


class Siglip(nn.Module):
    """A text tower and an image tower, with the factor and the bias from a cosine of their vectors to a logit."""

    def __init__(self, config: Config) -> None:
        super().__init__()
        self.text_model = _TextTower(config["text_config"])
        self.vision_model = _ImageTower(config["vision_config"])
        self.logit_scale = nn.Parameter(torch.empty(1))
        self.logit_bias = nn.Parameter(torch.empty(1))

    def get_image_features(self, pixel_values: torch.Tensor, output_hidden_states: bool = False) -> TowerOutput:
        """Runs the image tower on normalised images [n, 3, height, width]."""
        return self.vision_model(pixel_values, output_hidden_states)

    def get_text_features(
        self, input_ids: torch.Tensor, attention_mask: torch.Tensor | None = None, **_unused: torch.Tensor
    ) -> TowerOutput:
        """Runs the text tower on tokens [n, length]. Those where the `attention_mask` is 0 are not attended to."""
        return self.text_model(input_ids, attention_mask)


class _ImageTower(nn.Module):
    """A vision transformer without a class token, whose patches are pooled by attention."""

    def __init__(self, config: Config) -> None:
        super().__init__()
        self.embeddings = _PatchEmbeddings(config)
        self.encoder = _block_list(config)
        self.post_layernorm = _layer_norm(config)
        self.head = _AttentionPooling(config)

    def forward(self, normalised: torch.Tensor, keeps_hidden_states: bool) -> TowerOutput:
        tokens = self.embeddings(normalised)
        hidden_states = [tokens] if keeps_hidden_states else []
        for block in self.encoder.get_submodule("layers").children():
            tokens = block(tokens)
            if keeps_hidden_states:
                hidden_states.append(tokens)
        return TowerOutput(self.head(self.post_layernorm(tokens)), hidden_states)


class _TextTower(nn.Module):
    """A transformer that looks both ways, and whose last position stands for the text."""

    def __init__(self, config: Config) -> None:
        super().__init__()
        self.embeddings = _TokenEmbeddings(config)
        self.encoder = _block_list(config)
        self.final_layer_norm = _layer_norm(config)
        self.head = nn.Linear(config["hidden_size"], config["projection_size"])

    def forward(self, input_ids: torch.Tensor, attention_mask: torch.Tensor | None) -> TowerOutput:
        is_attended = None if attention_mask is None else attention_mask[:, None, None, :].bool()
        tokens = self.embeddings(input_ids)
        for block in self.encoder.get_submodule("layers").children():
            tokens = block(tokens, is_attended)
        return TowerOutput(self.head(self.final_layer_norm(tokens)[:, -1]), hidden_states=[])


class _PatchEmbeddings(nn.Module):
    """From images [n, 3, height, width] to a token for each patch, [n, patches, width]."""

    def __init__(self, config: Config) -> None:
        super().__init__()
        side = config["patch_size"]
        self.patch_embedding = nn.Conv2d(config["num_channels"], config["hidden_size"], side, stride=side)
        self.position_embedding = _embedding((config["image_size"] // side) ** 2, config)

    def forward(self, normalised: torch.Tensor) -> torch.Tensor:
        patches = self.patch_embedding(normalised.to(self.patch_embedding.weight.dtype))
        return patches.flatten(2).transpose(1, 2) + self.position_embedding.weight


class _TokenEmbeddings(nn.Module):
    """From the ids of tokens [n, length] to their vectors [n, length, width]."""

    def __init__(self, config: Config) -> None:
        super().__init__()
        self.token_embedding = _embedding(config["vocab_size"], config)
        self.position_embedding = _embedding(config["max_position_embeddings"], config)

    def forward(self, input_ids: torch.Tensor) -> torch.Tensor:
        return self.token_embedding(input_ids) + self.position_embedding.weight[: input_ids.shape[1]]


class _Block(nn.Module):
    """A transformer block that normalises before each of its two parts. Tokens are [n, tokens, width]."""

    def __init__(self, config: Config) -> None:
        super().__init__()
        self.layer_norm1 = _layer_norm(config)
        self.self_attn = _SelfAttention(config)
        self.layer_norm2 = _layer_norm(config)
        self.mlp = _FeedForward(config)

    def forward(self, tokens: torch.Tensor, is_attended: torch.Tensor | None = None) -> torch.Tensor:
        tokens = tokens + self.self_attn(self.layer_norm1(tokens), is_attended)
        return tokens + self.mlp(self.layer_norm2(tokens))


class _SelfAttention(nn.Module):
    """Multi-head attention among tokens [n, tokens, width]. `is_attended` is bool [n, 1, 1, tokens], or None."""

    def __init__(self, config: Config) -> None:
        super().__init__()
        width = config["hidden_size"]
        self.head_count = config["num_attention_heads"]
        self.k_proj = nn.Linear(width, width)
        self.v_proj = nn.Linear(width, width)
        self.q_proj = nn.Linear(width, width)
        self.out_proj = nn.Linear(width, width)

    def forward(self, tokens: torch.Tensor, is_attended: torch.Tensor | None) -> torch.Tensor:
        queries, keys, values = (
            projection(tokens).unflatten(2, (self.head_count, -1)).transpose(1, 2)
            for projection in (self.q_proj, self.k_proj, self.v_proj)
        )
        attended = F.scaled_dot_product_attention(queries, keys, values, attn_mask=is_attended)
        return self.out_proj(attended.transpose(1, 2).flatten(2))


class _FeedForward(nn.Module):
    """Two linear layers with a GELU between them, applied to each token."""

    def __init__(self, config: Config) -> None:
        super().__init__()
        self.fc1 = nn.Linear(config["hidden_size"], config["intermediate_size"])
        self.fc2 = nn.Linear(config["intermediate_size"], config["hidden_size"])

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        return self.fc2(F.gelu(self.fc1(tokens), approximate="tanh"))


class _AttentionPooling(nn.Module):
    """From tokens [n, tokens, width] to one vector [n, width]: a learned query, the probe, attends to them."""

    def __init__(self, config: Config) -> None:
        super().__init__()
        self.probe = nn.Parameter(torch.empty(1, 1, config["hidden_size"]))
        self.attention = nn.MultiheadAttention(config["hidden_size"], config["num_attention_heads"], batch_first=True)
        self.layernorm = _layer_norm(config)
        self.mlp = _FeedForward(config)

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        pooled, _ = self.attention(self.probe.repeat(tokens.shape[0], 1, 1), tokens, tokens)
        return (pooled + self.mlp(self.layernorm(pooled)))[:, 0]


def _block_list(config: Config) -> nn.ModuleDict:
    """Returns a tower's blocks, under the name `layers` that they have in the weights' file."""
    return nn.ModuleDict({"layers": nn.ModuleList(_Block(config) for _ in range(config["num_hidden_layers"]))})


def _layer_norm(config: Config) -> nn.LayerNorm:
    return nn.LayerNorm(config["hidden_size"], eps=config["layer_norm_eps"])


def _embedding(count: int, config: Config) -> nn.Embedding:
    """Returns an unfilled table of vectors. Filling one at random on the meta device would import torch's compiler."""
    return nn.Embedding.from_pretrained(torch.empty(count, config["hidden_size"]))
