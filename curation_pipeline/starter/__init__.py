"""Starting a project: proposing its file from a folder of data, and checking one without a model."""
