"""What the app needs to learn a rater's taste quickly. A *feature row* here is one distinct, embedded image.

features    a few hundred numbers for each image, in memory
questions   which images to ask about next
"""
