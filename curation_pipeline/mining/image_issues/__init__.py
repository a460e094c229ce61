"""Finding bad images without labels: faults in the pixels, outliers, and versions of one picture.

*Versions* of a picture are its copies, crops, recolourings and mirror images, and the other frames of its burst.

measures, measure_cache: What each image's pixels say, and keeping that in the cache.
outliers: Images that are unlike all others.
issue_table: The table `image_issues`, with the threshold of each issue.
versions: Grouping the versions of each picture. `neighbours` proposes pairs, and `alignment` decides on them.
originals: Which version of a picture is the one to keep.
trained_versions: Which images are versions of those that a checkpoint was trained on.
"""
