"""`curation ui`: the local web app. It writes answers and decisions as files, and leaves the pipeline to Dagster."""
