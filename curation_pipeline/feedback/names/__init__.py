"""Finding the image that a file name or URL in the feedback stands for."""
