"""Taking locations and serial numbers out of image files, without touching their compressed pixels.

`cleaning.without_private_metadata` is the way in. `jpeg`, `png`, `webp`, `gif` and `boxes` (AVIF, HEIC and JPEG 2000)
each find the metadata in one type of file. `exif` and `xmp` clean the two kinds of metadata that those share; a TIFF
file has the structure of an EXIF block.

It is written here because the Python libraries for it either encode the picture again, cover only JPEG and WebP, or
are under the GPL.
"""
