"""Tiny encoders with seeded random weights, saved as each library saves real ones. Each function returns the name."""

import json

import torch
from safetensors.torch import save_file

SIZE = 32
_TOWER = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 3, "num_attention_heads": 2}
_WORDS = ["[PAD]", "[UNK]", "[EOS]", "a", "scene", "photo", *map(str, range(60))]
_TEXT = _TOWER | {
    "vocab_size": len(_WORDS),
    "max_position_embeddings": 8,
    "eos_token_id": 2,
    "bos_token_id": 1,
    "pad_token_id": 0,
}
_VISION = _TOWER | {"image_size": SIZE, "patch_size": 8}
_CROP = {"size": {"shortest_edge": SIZE + 3}, "crop_size": {"height": SIZE, "width": SIZE}}


def transformers_clip(folder, seed=0, blocks=3):
    import transformers as hf

    torch.manual_seed(seed)
    model = hf.CLIPModel(hf.CLIPConfig(**_towers(blocks), projection_dim=16))
    return _save(folder, model, hf.CLIPImageProcessorPil(**_CROP), _tokenizer())


def transformers_siglip(folder, blocks=3):
    import transformers as hf

    torch.manual_seed(0)
    model = hf.SiglipModel(hf.SiglipConfig(**_towers(blocks)))
    return _save(folder, model, hf.SiglipImageProcessorPil(size={"height": SIZE, "width": SIZE}), _tokenizer())


def transformers_dinov2(folder):
    import transformers as hf

    torch.manual_seed(0)
    config = hf.Dinov2Config(hidden_size=32, num_hidden_layers=3, num_attention_heads=2, image_size=SIZE, patch_size=8)
    return _save(folder, hf.Dinov2Model(config), hf.BitImageProcessorPil(**_CROP))


def timm_model(folder, architecture, seed=0):
    import timm

    torch.manual_seed(seed)
    arguments = {"img_size": 64} if "vit" in architecture else {"zero_init_last": False}
    model = timm.create_model(architecture, **arguments)
    config = {k: v for k, v in model.pretrained_cfg.items() if k not in ("url", "hf_hub_id")} | {
        "input_size": [3, 64, 64]
    }
    folder.mkdir(exist_ok=True)
    (folder / "config.json").write_text(
        json.dumps({"architecture": architecture, "pretrained_cfg": config, "model_args": arguments})
    )
    save_file(model.state_dict(), folder / "model.safetensors")
    return f"timm:local-dir:{folder}"


def open_clip_model(folder, width=16, quick_gelu=False, resize_mode="shortest"):
    import open_clip

    config = {
        "embed_dim": width,
        "quick_gelu": quick_gelu,
        "vision_cfg": {"image_size": SIZE, "layers": 3, "width": 32, "head_width": 16, "patch_size": 8},
        "text_cfg": {"context_length": 12, "vocab_size": 49408, "width": 16, "heads": 2, "layers": 2},
    }
    torch.manual_seed(0)
    folder.mkdir(exist_ok=True)
    save_file(open_clip.CLIP(**config).state_dict(), folder / "open_clip_model.safetensors")
    (folder / "open_clip_config.json").write_text(
        json.dumps({"model_cfg": config, "preprocess_cfg": {"resize_mode": resize_mode}})
    )
    return f"open_clip:local-dir:{folder}"


def _towers(blocks):
    """Fewer blocks make an export much quicker."""
    depth = {"num_hidden_layers": blocks}
    return {"text_config": _TEXT | depth, "vision_config": _VISION | depth}


def _tokenizer():
    import tokenizers
    import transformers

    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({w: i for i, w in enumerate(_WORDS)}, "[UNK]"))
    words.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    words.post_processor = tokenizers.processors.TemplateProcessing("$A [EOS]", special_tokens=[("[EOS]", 2)])
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=words, pad_token="[PAD]", unk_token="[UNK]", eos_token="[EOS]"
    )


def _save(folder, *parts):
    for part in parts:
        part.save_pretrained(folder)
    return f"hf:{folder}"
