"""Telling a webhook that a run failed."""

import json
import os
import urllib.request

import dagster as dg

from curation_pipeline.core.config.project import ProjectConfig
from curation_pipeline.core.progress import log

_SECONDS = 10


def report_failed_steps(config: ProjectConfig, instance: dg.DagsterInstance, run_id: str) -> None:
    """One message for a run, whichever of the project's assets, checks or stores failed.

    Each step that has a process of its own calls this, under the project's lock, so the run's tags record the message.
    """
    tag = f"curation/webhook/{config.key_prefix}"
    if not config.automation.webhook or (run := instance.get_run_by_id(run_id)) is None or run.tags.get(tag) == run_id:
        return
    failures = {}
    for entry in instance.all_logs(run_id, dg.DagsterEventType.STEP_FAILURE):
        event = entry.get_dagster_event()
        if (event.step_key or "").startswith(f"{config.key_prefix}__"):
            failures[(event.step_key or "").removeprefix(f"{config.key_prefix}__")] = failure_message(event)
    if failures:
        instance.add_run_tags(run_id, {tag: run_id})  # by its id, since a retry inherits the tags
        post_failure(config, run_id, failures)


def failure_message(event: dg.DagsterEvent) -> str:
    data = event.step_failure_data
    if data.user_failure_data and data.user_failure_data.description:
        return data.user_failure_data.description
    return (data.error.cause or data.error).message.strip() if data.error else str(event.message)


def post_failure(config: ProjectConfig, run_id: str, failures: dict[str, str]) -> None:
    """A webhook that cannot be reached fails nothing more. Its address is often a secret, and is never logged."""
    if not (given := config.automation.webhook):
        return
    text = f"{config.key_prefix} failed. " + " ".join(f"{step}: {message}" for step, message in failures.items())
    # Chat services read `text`, and take angle brackets in it for mentions and links.
    text = text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    body = json.dumps({"text": text, "project": config.key_prefix, "run_id": run_id, "failures": failures})
    try:
        url = os.environ[given.removeprefix("env:")] if given.startswith("env:") else given
        request = urllib.request.Request(url, body.encode(), {"Content-Type": "application/json"})
        urllib.request.urlopen(request, timeout=_SECONDS).close()
    except KeyError as name:
        log.warning("The failure webhook was not called: the environment variable %s is not set.", name)
    except Exception as error:
        log.warning("The failure webhook did not take the message: %s.", getattr(error, "code", type(error).__name__))
