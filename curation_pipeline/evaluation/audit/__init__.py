"""The audit: whether a checkpoint's score can be raised by simple changes to an image, such as noise."""
