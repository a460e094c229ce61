"""An encoder's tokenizer, as one file and a few settings that need neither transformers nor open_clip."""

from pathlib import Path
from typing import Any

import tokenizers
from tokenizers import pre_tokenizers, processors

from curation_pipeline.core.errors import EncoderError
from curation_pipeline.encoders.base import Encoder
from curation_pipeline.export.portable.tokens import SENTENCEPIECE_FILE, TOKENIZERS_FILE, Tokenizer

Spec = dict[str, Any]
_OPEN_CLIP_CLEANING = {
    "_clean_lower": ["repair", "spaces", "lower"],
    "_clean_whitespace": ["repair", "spaces"],
    "_clean_whitespace_underscore": ["repair", "underscores", "spaces"],
    "_clean_canonicalize": ["repair", "underscores", "punctuation", "lower", "spaces"],
}
_PROBES = ("A Café's 12 quick, brown foxes: 猫!", '"snake_case"  &amp; 4K\n(photo) 🦊', "a photo " * 300, "?")


def write_tokenizer(encoder: Encoder, folder: Path) -> Spec:
    """Refuses one whose copy does not give the very same tokens."""
    wanted, spec = encoder.tokenize(_PROBES), None
    length, original = wanted["input_ids"].shape[1], getattr(encoder, "tokenizer", None)
    cleaning = _OPEN_CLIP_CLEANING.get(getattr(getattr(original, "clean_fn", None), "__name__", ""), [])
    cleaning = [*["lower"] * encoder.lowers_prompts, *cleaning]
    inner: Any = getattr(original, "tokenizer", original)  # open_clip wraps those of transformers
    if hasattr(inner, "bpe_ranks"):
        spec = _saved(_clip_tokenizer(inner), length, folder) | {"pad": 0}
    elif hasattr(inner, "backend_tokenizer"):
        spec = _saved(tokenizers.Tokenizer.from_str(inner.backend_tokenizer.to_str()), length, folder)
    elif hasattr(inner, "sp_model"):
        (folder / SENTENCEPIECE_FILE).write_bytes(inner.sp_model.serialized_model_proto())
        spec = {"file": SENTENCEPIECE_FILE, "end": inner.eos_token_id, "special": inner.added_tokens_encoder}
        cleaning = [*cleaning, *["lower"] * getattr(inner, "do_lower_case", False), "punctuation", "spaces"]
    if spec is not None:
        padding = {"pad": inner.pad_token_id, "pads_left": getattr(inner, "padding_side", "") == "left"}
        spec = padding | spec | {"length": length, "cleaning": cleaning, "inputs": list(wanted)}
        if all((own == wanted[name].numpy()).all() for name, own in Tokenizer(folder, spec)(_PROBES).items()):
            return spec
    raise EncoderError(f"The tokenizer of '{encoder.info.name}' cannot be exported. Use 'curation serve' instead.")


def libraries_for(spec: Spec) -> list[str]:
    # tokenizers 1.0 has no `Tokenizer.encode`, and no transformers is there to hold the version down.
    library = "sentencepiece" if spec["file"] == SENTENCEPIECE_FILE else "tokenizers>=0.20,<1"
    return [library, *["ftfy"] * ("repair" in spec["cleaning"])]


def _saved(tokenizer: tokenizers.Tokenizer, length: int, folder: Path) -> Spec:
    tokenizer.no_padding()
    tokenizer.enable_truncation(length)
    tokenizer.save(str(folder / TOKENIZERS_FILE), pretty=False)
    return {"file": TOKENIZERS_FILE}


def _clip_tokenizer(original: Any) -> tokenizers.Tokenizer:
    """open_clip's own is written in Python, from the same vocabulary and merges."""
    model = tokenizers.models.BPE(original.encoder, list(original.bpe_ranks), end_of_word_suffix="</w>")
    words = pre_tokenizers.Split(tokenizers.Regex(original.pat.pattern), "removed", invert=True)
    start, end = ((original.decoder[token], token) for token in (original.sot_token_id, original.eot_token_id))
    built = tokenizers.Tokenizer(model)
    built.add_special_tokens([start[0], end[0]])
    built.pre_tokenizer = pre_tokenizers.Sequence([words, pre_tokenizers.ByteLevel(False, use_regex=False)])
    built.post_processor = processors.TemplateProcessing(f"{start[0]} $A {end[0]}", special_tokens=[start, end])
    return built
