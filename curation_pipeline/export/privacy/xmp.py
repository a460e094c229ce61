"""XMP packets. Any program may add properties to one, so only those that are known to be harmless stay."""

import re
from xml.dom import minidom
from xml.parsers.expat import ExpatError

_RDF = "http://www.w3.org/1999/02/22-rdf-syntax-ns#"
_STRUCTURE = (_RDF, "http://www.w3.org/2000/xmlns/", "http://www.w3.org/XML/1998/namespace")
_WHOLE_NAMESPACES = (
    "http://ns.adobe.com/xap/1.0/rights/",
    "http://creativecommons.org/ns#",
    "http://ns.google.com/photos/1.0/panorama/",
    "http://ns.adobe.com/hdr-gain-map/1.0/",
    "http://ns.apple.com/HDRGainMap/1.0/",
    "http://ns.apple.com/pixeldatainfo/1.0/",
)
_PROPERTIES = {
    "http://purl.org/dc/elements/1.1/": ("creator", "rights", "title", "description", "subject", "format"),
    "http://ns.adobe.com/xap/1.0/": ("Rating", "Label", "CreatorTool", "CreateDate", "ModifyDate", "MetadataDate"),
    "http://ns.adobe.com/tiff/1.0/": ("Orientation", "Make", "Model"),
    "http://ns.adobe.com/photoshop/1.0/": ("Credit", "Source", "Headline", "ColorMode", "ICCProfile"),
    "http://iptc.org/std/Iptc4xmpExt/2008-02-29/": ("DigitalSourceType",),  # it marks a picture as generated
    "http://ns.useplus.org/ldf/xmp/1.0/": ("DataMining",),
}
_ORIENTATION = re.compile(rb"tiff:Orientation(?:=\"|>)([1-8])")
_EMPTY = b'<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:RDF xmlns:rdf="' + _RDF.encode() + b'">%b</rdf:RDF></x:xmpmeta>'
_ORIENTATION_ALONE = b'<rdf:Description xmlns:tiff="http://ns.adobe.com/tiff/1.0/" tiff:Orientation="%b"/>'


def clean_xmp(packet: bytes) -> bytes:
    """Returns a packet of the same length, padded with spaces. Of one that is not valid XML, the orientation stays."""
    cleaned = _harmless_part(packet)
    if cleaned is None or len(cleaned) > len(packet):
        turn = _ORIENTATION.search(packet)
        cleaned = _EMPTY % (_ORIENTATION_ALONE % turn[1] if turn else b"")
    return cleaned.ljust(len(packet)) if len(cleaned) <= len(packet) else b" " * len(packet)


def _harmless_part(packet: bytes) -> bytes | None:
    if b"<!DOCTYPE" in packet or b"\0" in packet.rstrip(b"\0"):  # entities could swell without bound
        return None
    try:
        document = minidom.parseString(packet.rstrip(b"\0"))
        roots = document.getElementsByTagNameNS(_RDF, "RDF")
        removed = sum(_remove_private(description) for root in roots for description in _elements(root))
        if not roots:
            return None
        return b"".join(node.toxml().encode() for node in document.childNodes) if removed else packet
    except (ExpatError, LookupError, RecursionError, ValueError):
        return None


def _remove_private(description: minidom.Element) -> int:
    """A property is an attribute or a child. Returns how many were removed."""
    attributes = [node for node in description.attributes.values() if not _is_harmless(node)]
    children = [node for node in _elements(description) if not _is_harmless(node) or node.namespaceURI == _RDF]
    for attribute in attributes:
        description.removeAttribute(attribute.name)
    for child in children:
        description.removeChild(child)
    return len(attributes) + len(children)


def _is_harmless(node: minidom.Attr | minidom.Element) -> bool:
    namespace = node.namespaceURI or ""
    return namespace in (*_STRUCTURE, *_WHOLE_NAMESPACES) or node.localName in _PROPERTIES.get(namespace, ())


def _elements(parent: minidom.Element) -> list[minidom.Element]:
    return [node for node in parent.childNodes if isinstance(node, minidom.Element)]
