// The header, and which view is shown.
import { $, app, ask, counted, draw, onState, options, preference, refresh } from "./state.js";
import "./browse.js";
import "./label.js";
import "./reviewing.js";

const VIEWS = ["browse", "label", "review"], NEW_ASPECT = "";

function showView() {
  const shown = VIEWS.find((view) => location.hash === `#${view}`) ?? VIEWS[0];
  for (const view of VIEWS) {
    $(view).hidden = view !== shown;
    document.querySelector(`nav [href="#${view}"]`).setAttribute("aria-current", view === shown ? "page" : "false");
  }
  $("viewer").close();
  document.activeElement.blur();
}

function runText({ run, behind, images, embedded }) {
  if (["running", "read_only"].includes(run.state)) return run.text;
  if (run.state === "elsewhere") return "Another run of this project is going";
  if (embedded < images) return `${embedded.toLocaleString("en")} of ${counted(images, "image")} ready`;
  return behind ? "The checkpoint and the review lack your latest answers" : "";
}

function showProblems(texts) {
  draw($("problems"), texts, () => texts.map((text) => el("p", {}, text)));
}

onState((state) => {
  const { run } = state, going = ["running", "elsewhere"].includes(run.state);
  document.title = `${state.project} · curation`;
  $("project").textContent = state.project;
  $("report").hidden = !state.has_report;
  Object.assign($("verdict"), { hidden: !state.verdict, textContent: `From the last run: ${state.verdict}` });
  $("run").textContent = runText(state);
  Object.assign($("progress"), { hidden: run.state !== "running", max: run.of ?? 1, value: run.done ?? 0 });
  Object.assign($("update"), { disabled: going, hidden: run.state === "read_only", className: state.behind && !going ? "main" : "" });
  options($("aspect"), [...new Set([...state.aspects, app.aspect]), NEW_ASPECT], app.aspect, (name) => name || "New aspect…");
  const problems = [...state.problems];
  if (run.state === "failed") problems.push(`The run failed. ${run.text}`);
  if (state.cannot_save && $("browse").hidden) problems.push(state.cannot_save);
  showProblems(problems);
});

function update() {
  return refresh().catch((error) => showProblems([error.message]));
}

$("aspect").addEventListener("change", async ({ target }) => {
  const name = target.value || prompt("What is to be judged? For example: composition")?.trim().normalize().slice(0, 80);
  target.blur();
  if (name) preference("aspect", app.aspect = name);
  update();
});
$("update").addEventListener("click", () => ask("run").then(update, (error) => showProblems([error.message])));
window.addEventListener("hashchange", () => { showView(); update(); });
showView();

for (;;) {
  try {
    if (!app.aspect) {
      app.state = await ask("state");
      app.aspect = preference("aspect") ?? app.state.aspects[0];
    }
    if (!document.hidden) await update();
  } catch (error) {
    showProblems([error.message]);
  }
  await new Promise((resolve) => setTimeout(resolve, 1000));
}
