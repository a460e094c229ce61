load_from:
  - python_module: curation_pipeline.definitions
