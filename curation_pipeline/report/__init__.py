"""Thumbnails, plots and the HTML report. They draw what they are given, and load no model."""
