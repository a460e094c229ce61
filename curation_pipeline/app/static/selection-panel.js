/**
 * @file The panel "Select and export": the rule, the export, and what the rule makes of the grid's files.
 *
 * A `summary` is the reply of the route `selection`. Each control is made once and only updated, and whatever changes
 * in height lies below the export's buttons, so that no redrawing can swallow a click on them.
 */
import { addViewField, changeView, onView, readView, SWITCH } from "./address.js";
import { byId, drawIfChanged, isDialogOpen } from "./dom.js";
import { drawExportForm, focusExportName, makeExportForm } from "./export-form.js";
import { gridQuery } from "./grid-query.js";
import { drawHistogram, makeHistogram } from "./histogram.js";
import * as ruleForm from "./rule-form.js";
import { isSelectionSaved, selectionQuery, selectionRule } from "./selection-rule.js";
import { app, connection, latestCallOnly, onConnection, pause } from "./server.js";
import { onState } from "./state.js";
import { galleryOf, openViewer } from "./viewer.js";

const SECONDS_BETWEEN_LOOKS = 0.05;
const WHY_THE_BEST_MAY_DIFFER = {
  estimate: "writes as many, but first trains on your latest answers, so some may differ.",
  words: "has no score until you have given some answers, so it writes only your picks.",
  app_only: "has no score for this aspect, since its checkpoint is fixed, so it writes only your picks.",
};

const fetchSummary = latestCallOnly();
const sentencesNode = el("p", { id: "selection-summary", role: "status" });
const borderNode = el("div");
const commandNode = el("p", { id: "selection-command", class: "quiet" });

let latest = null; // `{key, reply}`: all that the last summary depends on, and the promise of it
let shownSummary = null;
let storedChangeCount = 0; // rises with each change that this page stores, since a pick or a star may be among them
let waitingCount = 0;

function isOpen() {
  return readView().tab === "browse" && readView().exporting;
}

/** Resolves to the summary for the present view, once it is drawn; or to null if a newer one is asked for first. */
function updateSummary() {
  const request = { ...gridQuery(), selection: selectionQuery().selection, aspect: app.aspect };
  const key = JSON.stringify([request, app.state.version, app.state.answers_version, storedChangeCount]);
  if (latest?.key !== key) latest = { key, reply: fetchAndDraw(request) };
  return latest.reply;
}

async function fetchAndDraw(request) {
  const summary = await fetchSummary("selection", request);
  if (!summary) return null;
  shownSummary = summary;
  drawIfChanged(sentencesNode, summary.sentences, () => summary.sentences.join(" "));
  drawExportForm(summary.counts);
  drawHistogram(summary.histogram);
  drawIfChanged(borderNode, [summary.last_in, summary.first_out], () => [
    rowOfTiles("The last that are in", summary.last_in),
    rowOfTiles("The first that are out", summary.first_out),
  ]);
  drawWhatTheCommandWrites();
  return { request, summary };
}

/**
 * Resolves to the fields that say what to export: the selection that the controls hold at this moment, with every
 * pick made so far. It is null if the count that is typed is not a number.
 */
async function selectionToExport() {
  if (!ruleForm.applyTypedCount()) return null;
  while (connection.waiting.length > 0 && !connection.outage) await pause(SECONDS_BETWEEN_LOOKS);
  if (connection.outage) throw new Error(connection.outage);
  let current = null;
  while (!current) current = await updateSummary();
  return { ...current.request, digest: current.summary.digest };
}

function rowOfTiles(title, files) {
  if (files.length === 0) return null;
  const tiles = files.map(({ id, values }, index) => {
    const thumbnail = el("img", { src: `image/${id}/small`, alt: values.path });
    return button(thumbnail, null, () => openViewer(galleryOf(files), index), { title: values.path });
  });
  return [el("p", { class: "quiet" }, title), el("div", { class: "border-tiles" }, tiles)];
}

/** Says how the command `curation export` differs from this panel, if it does. */
function drawWhatTheCommandWrites() {
  if (!shownSummary) return;
  const saved = app.state.saved_selection;
  const isSame = isSelectionSaved();
  let text = "writes this selection too.";
  if (shownSummary.has_own_rules) {
    text = "follows the rules under 'curate' in the project file instead, with your picks and rejects.";
  } else if (!saved || saved.rule.keep === "unset") {
    text = "keeps the better half, or with no score your picks, until you choose here.";
  } else if (!isSame) {
    text = `writes another selection: ${saved.in_words}, for "${saved.aspect}".`;
  } else if (shownSummary.is_narrowing) {
    text = `writes ${saved.in_words} of the whole project, without this search or filter.`;
  } else if (saved.rule.keep === "best" && shownSummary.score_source in WHY_THE_BEST_MAY_DIFFER) {
    text = WHY_THE_BEST_MAY_DIFFER[shownSummary.score_source];
  }
  const isChosen = selectionRule().keep !== "unset";
  const offersToSave = isChosen && !isSame && !shownSummary.has_own_rules && !app.state.cannot_save;
  drawIfChanged(commandNode, [text, offersToSave], () => [
    "The command ",
    el("code", {}, "curation export"),
    ` ${text} `,
    offersToSave && button("Make it write this one", null, () => ruleForm.chooseRule({})),
  ]);
}

function showError(error) {
  latest = null;
  drawIfChanged(sentencesNode, error.message, () => el("span", { class: "problem" }, error.message));
}

function draw() {
  byId("selection-panel").hidden = !isOpen();
  byId("show-selection-panel").setAttribute("aria-pressed", isOpen());
  if (!isOpen() || !app.state) return;
  ruleForm.drawRuleForm(selectionRule());
  drawWhatTheCommandWrites();
  updateSummary().catch(showError);
}

function openPanel() {
  changeView({ exporting: true });
  ruleForm.focusCount();
}

function closePanel() {
  changeView({ exporting: false });
}

function noteStoredChanges() {
  const hasStoredAll = waitingCount > 0 && connection.waiting.length === 0;
  waitingCount = connection.waiting.length;
  if (!hasStoredAll) return;
  storedChangeCount += 1;
  draw();
}

addViewField("exporting", SWITCH);
fill(
  byId("selection-panel"),
  el(
    "div",
    { class: "row heading" },
    el("h3", {}, "Select and export"),
    button("Clear", null, () => ruleForm.chooseRule({ keep: "unset" }), { title: "Forget which to select" }),
    button("Close", null, closePanel),
  ),
  ruleForm.makeRuleForm(focusExportName),
  makeExportForm(selectionToExport, sentencesNode),
  makeHistogram(ruleForm.typeCount),
  ruleForm.makeRuleOptions(),
  borderNode,
  commandNode,
);
fill(byId("show-selection-panel"), "Select and export ", el("kbd", {}, "Shift+E"));
byId("show-selection-panel").addEventListener("click", () => (isOpen() ? closePanel() : openPanel()));
onKeys(() => {
  const isGridInFront = readView().tab === "browse" && !isDialogOpen();
  return isGridInFront ? { "Shift+e": openPanel } : null;
});
describeKeys("browse", { "Shift+E": "Select and export: type how many, then Enter, a name, and Enter" });
onView(draw);
onState(draw);
onConnection(noteStoredChanges);
