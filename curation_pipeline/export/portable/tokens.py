"""Turning prompts into the tokens that the encoder's own tokenizer gives, without the library that it came from."""

import html
import re
import string
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

TOKENIZERS_FILE = "tokenizer.json"
SENTENCEPIECE_FILE = "tokenizer.model"


def _repair(text: str) -> str:
    """Returns the text with garbled characters and HTML entities mended, as CLIP's tokenizer does."""
    import ftfy

    return html.unescape(html.unescape(ftfy.fix_text(text)))


_CLEANING_STEPS: dict[str, Callable[[str], str]] = {
    "repair": _repair,
    "underscores": lambda text: text.replace("_", " "),
    "punctuation": lambda text: "".join(character for character in text if character not in string.punctuation),
    "lower": str.lower,
    "spaces": lambda text: " ".join(text.split()),
}


class Tokenizer:
    """An exported tokenizer, which runs on the library tokenizers or on SentencePiece."""

    def __init__(self, folder: Path, spec: dict[str, Any]) -> None:
        """Loads the tokenizer's file from the folder.

        `spec` has the name of that `file`, the `cleaning` steps for a text, the `length` in tokens, the token to `pad`
        with, whether it `pads_left`, and the names of the text tower's `inputs`. For SentencePiece it also has the
        token that marks the `end`, and the `special` tokens by their texts.
        """
        self._spec = spec
        self._uses_sentencepiece = spec["file"] == SENTENCEPIECE_FILE
        self._model: Any
        if self._uses_sentencepiece:
            import sentencepiece

            self._model = sentencepiece.SentencePieceProcessor(model_proto=(folder / SENTENCEPIECE_FILE).read_bytes())
        else:
            import tokenizers

            self._model = tokenizers.Tokenizer.from_file(str(folder / TOKENIZERS_FILE))

    def __call__(self, prompts: Sequence[str]) -> dict[str, np.ndarray]:
        """Returns each input of the text tower by its name, as int64 [prompts, length]."""
        input_ids = np.full((len(prompts), self._spec["length"]), self._spec["pad"], np.int64)
        attention_mask = np.zeros_like(input_ids)
        for row, prompt in enumerate(prompts):
            ids = self._encode(prompt)
            filled = slice(-len(ids), None) if self._spec["pads_left"] else slice(len(ids))
            input_ids[row, filled] = ids
            attention_mask[row, filled] = 1
        inputs = {"input_ids": input_ids, "attention_mask": attention_mask, "token_type_ids": np.zeros_like(input_ids)}
        return {name: inputs[name] for name in self._spec["inputs"]}

    def _encode(self, prompt: str) -> list[int]:
        """Returns a prompt's tokens, cut to the length and not padded."""
        if self._uses_sentencepiece:
            return self._encode_with_sentencepiece(prompt)
        return self._model.encode(self._cleaned(prompt)).ids

    def _encode_with_sentencepiece(self, prompt: str) -> list[int]:
        """Returns a prompt's tokens as transformers would: special ones are kept whole, and the end token is last."""
        special_ids = self._spec["special"]
        any_special_token = "|".join(map(re.escape, special_ids))
        ids: list[int] = []
        for position, part in enumerate(re.split(f"({any_special_token})", prompt)):
            if part in special_ids:
                ids.append(special_ids[part])
                continue
            # Text after a special token does not start a new word, so it is encoded behind a prefix that is cut off.
            prefix = "<unk>" if position else ""
            prefix_length = len(self._model.encode(prefix))
            ids += self._model.encode(prefix + self._cleaned(part))[prefix_length:]
        ids = ids[: self._spec["length"] - 1]
        end = self._spec["end"]
        return ids if ids[-1:] == [end] else [*ids, end]

    def _cleaned(self, text: str) -> str:
        for step in self._spec["cleaning"]:
            text = _CLEANING_STEPS[step](text)
        return text
