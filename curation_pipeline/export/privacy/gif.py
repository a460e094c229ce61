"""Taking private metadata out of GIF files, where it can lie only in an XMP packet."""

import re

from curation_pipeline.export.privacy.xmp import clean_xmp

# The packet is plain text, between the header of its extension and a trailer that lets decoders skip it.
_XMP_PACKET = re.compile(rb"(?<=\x21\xff\x0bXMP DataXMP)[^\x00]*?(?=\x01\xff\xfe\xfd)")


def clean_gif(data: bytes) -> bytes:
    """Returns a GIF file of the same length, whose XMP packets have only their harmless properties."""
    return _XMP_PACKET.sub(lambda packet: clean_xmp(packet[0]), data)
