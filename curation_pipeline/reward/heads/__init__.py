"""Heads: the small torch modules that turn a frozen encoder's vectors into scores, classes or heat maps.

head           the module, its stored description, and the cautious score
features       from the encoder's vectors to standardised features, with `crossing`
cached_views   reads those vectors from the cache
novelty        how unlike the training images an image is
imported       heads that were trained elsewhere
"""
