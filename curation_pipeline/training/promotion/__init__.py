"""Deciding whether a newly trained checkpoint replaces the one in use."""
