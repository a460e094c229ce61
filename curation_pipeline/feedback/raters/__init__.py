"""Statistics of raters and their answers, which need no image features and no trained model.

answers         one source's judgements as flat arrays, which the other modules take
outliers        ratings that are on no scale with the rest
latent_scores   each image's score from all the answers about it
bias            how much higher or lower than the others each rater rates
reliability     which raters do not look at the images
exclusions      the setting `exclude_raters`, and the stored statistics of each rater
"""
