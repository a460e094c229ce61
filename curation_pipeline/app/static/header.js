/** @file The header, which stays in view on every tab: the tabs, the run's progress, the status and any problems. */
import { changeView, onView, readView } from "./address.js";
import { byId, drawIfChanged, isDialogOpen } from "./dom.js";
import { callApi, connection } from "./server.js";
import { onState, refreshState } from "./state.js";
import { saveStatusElement } from "./status.js";

const TABS_BY_KEY = { "Shift+b": "browse", "Shift+l": "label", "Shift+r": "review", "Shift+a": "answers" };

function showTab() {
  for (const tab of Object.values(TABS_BY_KEY)) {
    const isCurrent = tab === readView().tab;
    byId(tab).hidden = !isCurrent;
    document.querySelector(`nav [href="#${tab}"]`).setAttribute("aria-current", isCurrent ? "page" : "false");
  }
}

function drawHeader(state) {
  document.title = `${state.project} · curation`;
  byId("project").textContent = state.project;
  byId("report").hidden = !state.has_report;
  drawRun(state);

  const problems = [...state.problems];
  if (state.run.state === "failed") problems.push(`The run failed. ${state.run.text}`);
  if (state.cannot_save && readView().tab !== "browse") problems.push(state.cannot_save);
  showProblems(problems);
}

/** Draws the progress of the pipeline's run, and the button that starts one. */
function drawRun(state) {
  const { run } = state;
  byId("run").textContent = run.state === "failed" ? "" : run.text;

  const progress = byId("progress");
  progress.hidden = run.state !== "running";
  progress.max = run.of ?? 1;
  progress.value = run.done ?? 0;

  const isRunning = run.state === "running" || run.state === "elsewhere";
  const updateButton = byId("update");
  updateButton.disabled = isRunning;
  updateButton.hidden = run.state === "read_only";
  const needsUser = run.state === "failed" || (state.behind && !state.updates_by_itself);
  updateButton.className = needsUser && !isRunning ? "main" : "";
}

/** Shows these sentences above the tab, in place of any earlier ones. */
function showProblems(sentences) {
  drawIfChanged(byId("problems"), sentences, () => sentences.map((sentence) => el("p", {}, sentence)));
}

/** Shows why a call has failed, until the next state arrives. An outage is left to the status. */
export function showError(error) {
  if (!connection.outage) showProblems([error.message]);
}

function keysForTabs() {
  if (isDialogOpen()) return null;
  const entries = Object.entries(TABS_BY_KEY).map(([key, tab]) => [key, () => changeView({ tab }, { push: true })]);
  return Object.fromEntries(entries);
}

/** Tells the style sheets how much of the window the header covers. */
function publishHeight() {
  document.documentElement.style.setProperty("--header-height", `${byId("header").offsetHeight}px`);
}

byId("aspect").after(saveStatusElement());
byId("update").addEventListener("click", () => callApi("run").then(refreshState).catch(showError));
new ResizeObserver(publishHeight).observe(byId("header"));
onState(drawHeader);
onView((view, changed) => {
  if (!changed.has("tab")) return;
  document.activeElement.blur();
  showTab();
  if (view.tab !== "browse") scrollTo(0, 0);
  refreshState().catch(showError);
});
onKeys(keysForTabs);
describeKeys("header", {
  "Shift+B": "Browse: find, pick and export pictures",
  "Shift+L": "Label: teach the app your taste",
  "Shift+R": "Review: check answers that look wrong",
  "Shift+A": "Answers: rename, merge or take back",
  "Ctrl+Z": "Undo",
  Tab: "Go to the next control",
  Esc: "Leave a control, so that the keys work again",
});
showTab();
