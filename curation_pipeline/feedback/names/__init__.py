"""Finds the image that a file name or URL in the feedback stands for.

keys        a cell that names an image, as one text
lookup      `ImageFinder`, which finds the images of a whole column of such keys
search      the rules for one name that is not an easy case
departed    the images that answers name by id, and whose files are gone
addresses   what a URL says about its file's name
downloads   which local file a URL was saved as
"""
