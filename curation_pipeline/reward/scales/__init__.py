"""Rating scales.

scale    the map between a user's ratings and the standard scale that heads are trained on
ends     a scale's lowest and highest rating
bounds   keeps predicted ratings near those ends
"""
