"""An exported tokenizer gives the same tokens as the encoder's own."""

import io

import pytest
import sentencepiece
import transformers
from hypothesis import example, given
from hypothesis import strategies as st
from packaging.requirements import Requirement

from curation_pipeline.encoders.spec import EncoderSpec
from curation_pipeline.export.portable.tokens import Tokenizer
from curation_pipeline.export.reward_tokenizers import libraries_for, write_tokenizer
from curation_pipeline_tests.support import encoders


def with_sentencepiece(folder):
    name, model = encoders.transformers_siglip(folder), io.BytesIO()
    sentences = iter(["a photo of the quick brown fox", "scenes with 12 lazy dogs in a café"] * 9)
    ids = {"pad_id": 0, "eos_id": 1, "unk_id": 2, "bos_id": -1}
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=sentences, model_writer=model, vocab_size=36, hard_vocab_limit=False, minloglevel=2, **ids
    )
    (folder / "tokenizer.json").unlink()
    (folder / "spiece.model").write_bytes(model.getvalue())
    transformers.SiglipTokenizer(str(folder / "spiece.model")).save_pretrained(folder)
    return name


@pytest.mark.slow
@pytest.mark.parametrize("make", [encoders.transformers_clip, encoders.open_clip_model, with_sentencepiece])
def test_each_kind_of_tokenizer_gives_the_same_tokens(make, tmp_path):
    encoder = EncoderSpec.parse(make(tmp_path / "encoder"), tmp_path).load()
    copy = Tokenizer(tmp_path, write_tokenizer(encoder, tmp_path))

    @given(st.text("aA photo'sé猫🦊12,.&_-\n", min_size=1, max_size=20).filter(str.strip))
    @example("a photo </s>")
    @example("a <unk> photo</s>of")
    def check(prompt):
        wanted = {name: tokens.tolist() for name, tokens in encoder.tokenize([prompt]).items()}
        assert {name: tokens.tolist() for name, tokens in copy([prompt]).items()} == wanted

    check()


def test_the_requirements_keep_out_the_tokenizers_release_that_cannot_encode():
    (wanted,) = map(Requirement, libraries_for({"file": "tokenizer.json", "cleaning": []}))
    assert list(wanted.specifier.filter(["0.20.0", "0.23.3", "1.0.1"])) == ["0.20.0", "0.23.3"]
