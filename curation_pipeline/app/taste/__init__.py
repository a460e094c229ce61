"""The app's own head: small enough to be fitted again after every answer, and to score every image each time.

A *row* here is a position in `Features`: one distinct, embedded image.
"""
