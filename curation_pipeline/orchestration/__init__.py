"""The Dagster side: assets, checks, resources, IO managers and the sensor. Nothing else imports Dagster."""
