"""The audit: whether a checkpoint's score can be raised by simple changes to an image, such as noise.

A generator that is trained against the score would find such changes, and learn them in place of better images.

    changes    the changes that are tried
    measuring  applies them to a few images, and measures how the scores move
    sentences  says what that means
"""
