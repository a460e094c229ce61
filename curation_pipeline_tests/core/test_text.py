import pytest
from hypothesis import given
from hypothesis import strategies as st

from curation_pipeline.core.text import decode_text
from curation_pipeline.errors import InputError
from curation_pipeline.feedback.readers.encoding import text_and_notes


def table(*prompts):
    return "image,prompt,rating\r\n" + "".join(f"p{n}.png,{prompt},4\r\n" for n, prompt in enumerate(prompts))


@pytest.mark.parametrize(
    ("encoding", "prompts"),
    [
        ("gbk", ["两只小狗", "山上的日出", "a bird"]),
        ("big5", ["兩隻小狗", "山上的日出", "美麗的風景"]),
        ("shift_jis", ["山の上の日の出", "二匹の子犬"]),
        ("euc_kr", ["산 위의 일출", "강아지 두 마리"]),
        ("cp1253", ["ανατολή πάνω από το δάσος", "δύο κουτάβια"]),
        ("cp1252", ["un chat à la plage", "è così"]),
        ("cp1252", ["à"]),
        ("cp1252", ["Größe", "“quoted” for 5 €", "São Paulo"]),
    ],
)
def test_an_encoding_that_is_not_unicode_is_read_and_named(encoding, prompts):
    text, (note,) = text_and_notes(table(*prompts).encode(encoding), "a.csv", None)
    assert text == table(*prompts)
    assert note.startswith("a.csv is not Unicode")
    assert prompts[0] in note


@given(text=st.text(st.characters(codec="utf-8", exclude_characters="\0\ufeff")))
def test_utf8_is_never_taken_for_another_encoding(text):
    assert decode_text(text.encode()).text == text
    assert text_and_notes(table(text).encode(), "a.csv", None) == (table(text), [])


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
def test_unicode_needs_no_note(encoding):
    assert text_and_notes(table("café", "猫").encode(encoding), "a.csv", None) == (table("café", "猫"), [])


def test_a_named_encoding_wins():
    assert text_and_notes(table("żółć").encode("cp1250"), "a.csv", "cp1250") == (table("żółć"), [])
    assert text_and_notes(table("щенок").encode("cp1251"), "a.csv", "cp1251") == (table("щенок"), [])
    assert text_and_notes(table("é").encode("utf-8-sig"), "a.csv", "utf-8") == (table("é"), [])


WITH_A_STRAY_BYTE = table("café", "na?ve", "über").encode().replace(b"?", b"\xef")
CUT_OFF_IN_A_CHARACTER = "images: [photos]\nworkdir: café\nname: é".encode()[:-1]


def test_a_byte_that_does_not_fit_the_encoding_is_named_with_its_line():
    with pytest.raises(InputError, match=r"a.csv, line 3: the byte 0xef after .*na' is not valid utf-8\."):
        decode_text(WITH_A_STRAY_BYTE, "a.csv", encoding="utf-8")
    with pytest.raises(InputError, match=r"curation.yaml, line 3: .* save it as UTF-8\."):
        decode_text(CUT_OFF_IN_A_CHARACTER, "curation.yaml")


def test_a_caption_is_never_refused():
    assert decode_text(CUT_OFF_IN_A_CHARACTER, errors="replace").text.endswith("name: \ufffd")


def test_utf8_with_a_stray_byte_is_not_misread_in_silence():
    _, (note,) = text_and_notes(WITH_A_STRAY_BYTE, "a.csv", None)
    assert note.startswith("a.csv is not Unicode")


def test_an_accent_far_down_a_file_counts():
    text = table(*["a cat"] * 20_000, "café")
    assert decode_text(text.encode("cp1252"), "a.csv").text == text
