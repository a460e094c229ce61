"""Taking locations and serial numbers out of image files."""
