"""A feedback file as text, with a note for the user where its encoding had to be guessed."""

from curation_pipeline.core.text import decode_text

_LONGEST_EXAMPLE = 80


def text_and_notes(data: bytes, name: str, encoding: str | None) -> tuple[str, list[str]]:
    """Returns a feedback file's text, and what to tell the user of it.

    There is one note if no `encoding` is stated and the file is not Unicode. It quotes a line as it was read, so that
    the user can see whether the guess is right.
    """
    decoded = decode_text(data, name, encoding=encoding)
    if encoding or decoded.is_unicode:
        return decoded.text, []
    example = next((line.strip() for line in decoded.text.splitlines() if not line.isascii()), "")
    note = (
        f"{name} is not Unicode and was read as {decoded.encoding}, which gives {example[:_LONGEST_EXAMPLE]!r}. If "
        f"that is right, add 'encoding: {decoded.encoding}' to its feedback entry; if not, name the right one there."
    )
    return decoded.text, [note]
