"""Taking private properties out of XMP packets, which are metadata in XML.

Any program may add properties to a packet, so only those that are known to be harmless stay.
"""

import re
from xml.dom import minidom
from xml.parsers.expat import ExpatError

_RDF = "http://www.w3.org/1999/02/22-rdf-syntax-ns#"
_STRUCTURAL_NAMESPACES = (_RDF, "http://www.w3.org/2000/xmlns/", "http://www.w3.org/XML/1998/namespace")
_HARMLESS_NAMESPACES = (
    "http://ns.adobe.com/xap/1.0/rights/",
    "http://creativecommons.org/ns#",
    "http://ns.google.com/photos/1.0/panorama/",
    "http://ns.adobe.com/hdr-gain-map/1.0/",
    "http://ns.apple.com/HDRGainMap/1.0/",
    "http://ns.apple.com/pixeldatainfo/1.0/",
)
# In these namespaces, only some properties are harmless.
_HARMLESS_PROPERTIES = {
    "http://purl.org/dc/elements/1.1/": ("creator", "rights", "title", "description", "subject", "format"),
    "http://ns.adobe.com/xap/1.0/": ("Rating", "Label", "CreatorTool", "CreateDate", "ModifyDate", "MetadataDate"),
    "http://ns.adobe.com/tiff/1.0/": ("Orientation", "Make", "Model"),
    "http://ns.adobe.com/photoshop/1.0/": ("Credit", "Source", "Headline", "ColorMode", "ICCProfile"),
    "http://iptc.org/std/Iptc4xmpExt/2008-02-29/": ("DigitalSourceType",),  # it marks a picture as generated
    "http://ns.useplus.org/ldf/xmp/1.0/": ("DataMining",),
}
_ORIENTATION = re.compile(rb"tiff:Orientation(?:=\"|>)([1-8])")
_PACKET_TEMPLATE = (
    b'<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:RDF xmlns:rdf="' + _RDF.encode() + b'">%b</rdf:RDF></x:xmpmeta>'
)
_ORIENTATION_TEMPLATE = b'<rdf:Description xmlns:tiff="http://ns.adobe.com/tiff/1.0/" tiff:Orientation="%b"/>'


def clean_xmp(packet: bytes) -> bytes:
    """Returns an XMP packet with only its harmless properties, padded with spaces to the length that it had.

    If the packet is not valid XML, or would grow by being written anew, only the picture's orientation stays. If even
    that does not fit, the result is all spaces.
    """
    cleaned = _without_private_properties(packet)
    if cleaned is None or len(cleaned) > len(packet):
        cleaned = _with_orientation_alone(packet)
    if len(cleaned) > len(packet):
        cleaned = b""
    return cleaned.ljust(len(packet))


def _with_orientation_alone(packet: bytes) -> bytes:
    """Returns a new packet that states this one's orientation, if it has one, and nothing else."""
    orientation = _ORIENTATION.search(packet)
    description = _ORIENTATION_TEMPLATE % orientation[1] if orientation else b""
    return _PACKET_TEMPLATE % description


def _without_private_properties(packet: bytes) -> bytes | None:
    """Returns the packet without its private properties, or None if it cannot safely be parsed or holds no RDF."""
    xml = packet.rstrip(b"\0")
    # A DOCTYPE can define entities that swell without bound. In UTF-16, which has zero bytes, one would go unseen.
    if b"<!DOCTYPE" in xml or b"\0" in xml:
        return None
    try:
        document = minidom.parseString(xml)
        roots = document.getElementsByTagNameNS(_RDF, "RDF")
        if not roots:
            return None
        removed = 0
        for root in roots:
            removed += sum(map(_remove_private_properties, _child_elements(root)))
        if not removed:
            return packet
        return b"".join(node.toxml().encode() for node in document.childNodes)
    except (ExpatError, LookupError, RecursionError, ValueError):
        return None


def _remove_private_properties(description: minidom.Element) -> int:
    """Removes the private properties of an `rdf:Description`, which are attributes or children. Returns how many."""
    attributes = [node for node in description.attributes.values() if not _is_harmless(node)]
    # A child that is itself RDF could nest any property.
    children = [node for node in _child_elements(description) if not _is_harmless(node) or node.namespaceURI == _RDF]
    for attribute in attributes:
        description.removeAttribute(attribute.name)
    for child in children:
        description.removeChild(child)
    return len(attributes) + len(children)


def _is_harmless(node: minidom.Attr | minidom.Element) -> bool:
    namespace = node.namespaceURI or ""
    if namespace in _STRUCTURAL_NAMESPACES or namespace in _HARMLESS_NAMESPACES:
        return True
    return node.localName in _HARMLESS_PROPERTIES.get(namespace, ())


def _child_elements(parent: minidom.Element) -> list[minidom.Element]:
    return [node for node in parent.childNodes if isinstance(node, minidom.Element)]
