"""The report's headings that other code asks for, under which its stored metadata has their paragraphs."""

HOW_GOOD = "How good is the model?"
WHAT_NEXT = "What to do next"
OTHER_ASPECTS = "The other aspects"
WHAT_CHANGED = "What changed?"
LATER_STEPS = "What to do after that"
FIRST_SCREEN = (HOW_GOOD, WHAT_NEXT, OTHER_ASPECTS, WHAT_CHANGED)  # these sections take no statistics to read
