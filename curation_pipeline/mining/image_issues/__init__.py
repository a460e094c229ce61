"""Finding bad images with no labels: faults in the pixels, copies and outliers."""
