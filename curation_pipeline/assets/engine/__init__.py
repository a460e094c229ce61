"""Keys, reuse and staleness, all derived from what each asset declares. It knows no asset, and no Dagster."""
