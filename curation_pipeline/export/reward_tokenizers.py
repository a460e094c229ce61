"""Exporting an encoder's tokenizer, as one file and a few settings that need neither transformers nor open_clip."""

from pathlib import Path
from typing import Any

import tokenizers
from tokenizers import pre_tokenizers, processors

from curation_pipeline.encoders.base import Encoder
from curation_pipeline.errors import EncoderError
from curation_pipeline.export.portable.tokens import SENTENCEPIECE_FILE, TOKENIZERS_FILE, Tokenizer

_Spec = dict[str, Any]  # those settings, which `portable.tokens.Tokenizer` describes
# By the name of each of open_clip's functions that clean a text: the steps of `portable.tokens` that do the same.
_OPEN_CLIP_CLEANING = {
    "_clean_lower": ["repair", "spaces", "lower"],
    "_clean_whitespace": ["repair", "spaces"],
    "_clean_whitespace_underscore": ["repair", "underscores", "spaces"],
    "_clean_canonicalize": ["repair", "underscores", "punctuation", "lower", "spaces"],
}
_TEST_PROMPTS = ("A Café's 12 quick, brown foxes: 猫!", '"snake_case"  &amp; 4K\n(photo) 🦊', "a photo " * 300, "?")


def write_tokenizer(encoder: Encoder, folder: Path) -> _Spec:
    """Writes an encoder's tokenizer into the folder, and returns the settings with which `Tokenizer` loads it.

    Raises:
        EncoderError: If the tokenizer is of an unknown kind, or its copy does not give the very same tokens.
    """
    expected = encoder.tokenize(_TEST_PROMPTS)
    length = expected["input_ids"].shape[1]
    outer = getattr(encoder, "tokenizer", None)
    inner: Any = getattr(outer, "tokenizer", outer)  # open_clip wraps those of transformers
    cannot_export = EncoderError(
        f"The tokenizer of '{encoder.info.name}' cannot be exported. Use 'curation serve' instead."
    )
    file_spec = _write_tokenizer_file(inner, length, folder)
    if file_spec is None:
        raise cannot_export

    cleaning = ["lower"] if encoder.lowers_prompts else []
    open_clip_function = getattr(outer, "clean_fn", None)
    cleaning += _OPEN_CLIP_CLEANING.get(getattr(open_clip_function, "__name__", ""), [])
    if file_spec["file"] == SENTENCEPIECE_FILE:  # SigLIP's tokenizer cleans a text itself
        if getattr(inner, "do_lower_case", False):
            cleaning.append("lower")
        cleaning += ["punctuation", "spaces"]
    padding = {"pad": inner.pad_token_id, "pads_left": getattr(inner, "padding_side", "") == "left"}
    spec = padding | file_spec | {"length": length, "cleaning": cleaning, "inputs": list(expected)}

    from_copy = Tokenizer(folder, spec)(_TEST_PROMPTS)
    if not all((tokens == expected[name].numpy()).all() for name, tokens in from_copy.items()):
        raise cannot_export
    return spec


def libraries_for(spec: _Spec) -> list[str]:
    """Returns the requirements, as pip takes them, of an exported tokenizer with these settings."""
    # tokenizers 1.0 has no `Tokenizer.encode`, and no transformers is there to hold the version down.
    libraries = ["sentencepiece" if spec["file"] == SENTENCEPIECE_FILE else "tokenizers>=0.20,<1"]
    if "repair" in spec["cleaning"]:
        libraries.append("ftfy")
    return libraries


def _write_tokenizer_file(tokenizer: Any, length: int, folder: Path) -> _Spec | None:
    """Writes the one file that a tokenizer needs, and returns the settings for its kind; None for an unknown kind.

    They are the name of the `file`; for open_clip's own also the token to `pad` with; and for SentencePiece the `end`
    token and the `special` ones.
    """
    if hasattr(tokenizer, "bpe_ranks"):  # open_clip's own
        _save(_rebuild_clip_tokenizer(tokenizer), length, folder)
        return {"file": TOKENIZERS_FILE, "pad": 0}
    if hasattr(tokenizer, "backend_tokenizer"):  # one of transformers, over the library tokenizers
        _save(tokenizers.Tokenizer.from_str(tokenizer.backend_tokenizer.to_str()), length, folder)
        return {"file": TOKENIZERS_FILE}
    if hasattr(tokenizer, "sp_model"):  # one of transformers, over SentencePiece
        (folder / SENTENCEPIECE_FILE).write_bytes(tokenizer.sp_model.serialized_model_proto())
        return {"file": SENTENCEPIECE_FILE, "end": tokenizer.eos_token_id, "special": tokenizer.added_tokens_encoder}
    return None


def _save(tokenizer: tokenizers.Tokenizer, length: int, folder: Path) -> None:
    """Saves a tokenizer so that it cuts a text to `length` tokens, and leaves the padding to its caller."""
    tokenizer.no_padding()
    tokenizer.enable_truncation(length)
    tokenizer.save(str(folder / TOKENIZERS_FILE), pretty=False)


def _rebuild_clip_tokenizer(original: Any) -> tokenizers.Tokenizer:
    """Returns open_clip's tokenizer, which is written in Python, built anew from the same vocabulary and merges."""
    model = tokenizers.models.BPE(original.encoder, list(original.bpe_ranks), end_of_word_suffix="</w>")
    split_into_words = pre_tokenizers.Split(tokenizers.Regex(original.pat.pattern), "removed", invert=True)
    to_bytes = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    start_token = original.decoder[original.sot_token_id]
    end_token = original.decoder[original.eot_token_id]
    rebuilt = tokenizers.Tokenizer(model)
    rebuilt.add_special_tokens([start_token, end_token])
    rebuilt.pre_tokenizer = pre_tokenizers.Sequence([split_into_words, to_bytes])
    rebuilt.post_processor = processors.TemplateProcessing(
        f"{start_token} $A {end_token}",
        special_tokens=[(start_token, original.sot_token_id), (end_token, original.eot_token_id)],
    )
    return rebuilt
