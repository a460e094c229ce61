"""The Dagster side: assets, checks, resources and IO managers. Nothing else imports Dagster."""
