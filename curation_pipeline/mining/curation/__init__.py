"""Scoring a project's images with its checkpoint, and choosing those to keep."""
