"""Telling the webhook under `automation.webhook` that a run has failed."""

import html
import json
import os
import urllib.request

import dagster as dg

from curation_pipeline.core.config.project import ProjectConfig
from curation_pipeline.core.progress import log

_TIMEOUT_SECONDS = 10


def report_failed_steps(config: ProjectConfig, instance: dg.DagsterInstance, run_id: str) -> None:
    """Posts one message to the project's webhook, if any of its assets or checks has failed in this run.

    Under an executor that gives each step a process, every step calls this, one at a time under the project's lock.
    A tag on the run then records that the message has been sent.
    """
    if not config.automation.webhook:
        return
    run = instance.get_run_by_id(run_id)
    reported_tag = f"curation/webhook/{config.key_prefix}"
    if run is None or run.tags.get(reported_tag) == run_id:
        return
    if run.status in (dg.DagsterRunStatus.CANCELING, dg.DagsterRunStatus.CANCELED):  # somebody has stopped it
        return
    step_prefix = f"{config.key_prefix}__"
    message_by_step = {}
    for entry in instance.all_logs(run_id, dg.DagsterEventType.STEP_FAILURE):
        event = entry.get_dagster_event()
        if event.step_key and event.step_key.startswith(step_prefix):
            message_by_step[event.step_key.removeprefix(step_prefix)] = failure_message(event)
    if message_by_step:
        instance.add_run_tags(run_id, {reported_tag: run_id})  # it holds the id, since a retry inherits the tags
        post_failure(config, run_id, message_by_step)


def failure_message(event: dg.DagsterEvent) -> str:
    """Returns why a step failed: our own message if there is one, and else that of the underlying error."""
    failure = event.step_failure_data
    if failure.user_failure_data and failure.user_failure_data.description:
        return failure.user_failure_data.description
    if failure.error:
        underlying = failure.error.cause or failure.error
        return underlying.message.strip()
    return str(event.message)


def post_failure(config: ProjectConfig, run_id: str, failures: dict[str, str]) -> None:
    """Posts `failures`, a message for each step by its name, as JSON to the project's webhook, if it has one.

    A webhook that cannot be reached gives only a warning. Its address is often a secret, and is never logged.
    """
    webhook = config.automation.webhook
    if not webhook:
        return
    text = f"{config.key_prefix} failed. " + " ".join(f"{step}: {message}" for step, message in failures.items())
    # Chat services read `text`, and take angle brackets in it for mentions and links.
    text = html.escape(text, quote=False)
    body = json.dumps({"text": text, "project": config.key_prefix, "run_id": run_id, "failures": failures})
    try:
        url = os.environ[webhook.removeprefix("env:")] if webhook.startswith("env:") else webhook
        request = urllib.request.Request(url, body.encode(), {"Content-Type": "application/json"})
        urllib.request.urlopen(request, timeout=_TIMEOUT_SECONDS).close()
    except KeyError as variable:
        log.warning("The failure webhook was not called: the environment variable %s is not set.", variable)
    except Exception as error:
        cause = getattr(error, "code", type(error).__name__)  # the HTTP status, since the message may hold the URL
        log.warning("The failure webhook did not take the message: %s.", cause)
