# Dagster reads this file from the current folder while DAGSTER_HOME is unset.
storage:
  sqlite:
    base_dir: .dagster
telemetry:
  enabled: false
python_logs:
  python_log_level: INFO
