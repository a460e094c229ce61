/** @file The page's entry point: it draws the header, switches tabs, and fetches the server's state once a second. */
import { byId, drawIfChanged, setOptions } from "./dom.js";
import { app, callApi } from "./server.js";
import { onState, readPreference, refreshState, savePreference } from "./state.js";
import { counted, withCommas } from "./text.js";
import "./browse-tab.js";
import "./label-tab.js";
import "./review-tab.js";

const TABS = ["browse", "label", "review"];
const NEW_ASPECT = ""; // the value of the option "New aspect…"
const MAX_ASPECT_LENGTH = 80;
const MILLISECONDS_BETWEEN_POLLS = 1000;

/** Shows the tab that the address names after its "#", or else the first. */
function showTab() {
  const currentTab = TABS.find((tab) => location.hash === `#${tab}`) ?? TABS[0];
  for (const tab of TABS) {
    byId(tab).hidden = tab !== currentTab;
    const link = document.querySelector(`nav [href="#${tab}"]`);
    link.setAttribute("aria-current", tab === currentTab ? "page" : "false");
  }
  byId("viewer").close();
  document.activeElement.blur();
}

/** Draws what all tabs share: the project's name, the aspects, the verdict, the run's progress and any problems. */
function drawHeader(state) {
  document.title = `${state.project} · curation`;
  byId("project").textContent = state.project;
  byId("report").hidden = !state.has_report;
  byId("verdict").hidden = !state.verdict;
  byId("verdict").textContent = `From the last run: ${state.verdict}`;
  drawRun(state);

  const aspects = new Set([...state.aspects, app.aspect]);
  setOptions(byId("aspect"), [...aspects, NEW_ASPECT], app.aspect, (aspect) => aspect || "New aspect…");

  const problems = [...state.problems];
  if (state.run.state === "failed") problems.push(`The run failed. ${state.run.text}`);
  const tabSavesAnswers = byId("browse").hidden;
  if (state.cannot_save && tabSavesAnswers) problems.push(state.cannot_save);
  showProblems(problems);
}

/** Draws the progress of the pipeline's run, and the button that starts one. */
function drawRun(state) {
  const { run } = state;
  byId("run").textContent = describeRun(state);

  const progress = byId("progress");
  progress.hidden = run.state !== "running";
  progress.max = run.of ?? 1;
  progress.value = run.done ?? 0;

  const isRunning = run.state === "running" || run.state === "elsewhere";
  const updateButton = byId("update");
  updateButton.disabled = isRunning;
  updateButton.hidden = run.state === "read_only";
  updateButton.className = state.behind && !isRunning ? "main" : "";
}

/** Returns what the pipeline is doing or has left to do, or "" if the results are up to date. */
function describeRun({ run, behind, images, embedded }) {
  if (run.state === "running" || run.state === "read_only") return run.text;
  if (run.state === "elsewhere") return "Another run of this project is going";
  if (embedded < images) return `${withCommas(embedded)} of ${counted(images, "image")} ready`;
  if (behind) return "The checkpoint and the review lack your latest answers";
  return "";
}

/** Shows these sentences above everything else, in place of any earlier ones. */
function showProblems(sentences) {
  drawIfChanged(byId("problems"), sentences, () => sentences.map((sentence) => el("p", {}, sentence)));
}

function showError(error) {
  showProblems([error.message]);
}

/** Fetches the server's state, which redraws the page. A failure is shown as a problem. */
function refreshPage() {
  return refreshState().catch(showError);
}

/** Switches to the aspect that was picked from the list. For "New aspect…" it asks for a name. */
function switchAspect({ target: select }) {
  const aspect = select.value || askForAspect();
  select.blur();
  if (aspect) {
    app.aspect = aspect;
    savePreference("aspect", aspect);
  }
  refreshPage();
}

function askForAspect() {
  const typed = prompt("What is to be judged? For example: composition");
  return typed?.trim().normalize().slice(0, MAX_ASPECT_LENGTH);
}

/** Keeps the page current for as long as it is open. It begins with the aspect last picked, or else the default one. */
async function pollForever() {
  while (true) {
    try {
      if (!app.aspect) {
        app.state = await callApi("state");
        app.aspect = readPreference("aspect") ?? app.state.aspects[0];
      }
      if (!document.hidden) await refreshPage();
    } catch (error) {
      showError(error);
    }
    await new Promise((resolve) => setTimeout(resolve, MILLISECONDS_BETWEEN_POLLS));
  }
}

onState(drawHeader);
byId("aspect").addEventListener("change", switchAspect);
byId("update").addEventListener("click", () => callApi("run").then(refreshPage, showError));
window.addEventListener("hashchange", () => {
  showTab();
  refreshPage();
});
showTab();
pollForever();
