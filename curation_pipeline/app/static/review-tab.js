/**
 * @file The Review tab, where flagged labels are kept, fixed or dropped.
 *
 * The global class `Reviewer` (evaluation/report/templates/review.js) draws it, as it does in the report. Here each
 * decision is sent to the server as it is made, and the labels are loaded again whenever the server's have changed.
 */
import { byId, isDialogOpen } from "./dom.js";
import { fullSizeAddress } from "./picture-cache.js";
import { openZoomOnPictures } from "./plain-zoom.js";
import { connection, latestCallOnly, newId, save } from "./server.js";
import { onState } from "./state.js";
import { announce } from "./status.js";
import { withCommas } from "./text.js";

const fetchReview = latestCallOnly();
const reviewer = new Reviewer(byId("reviewer"), saveDecision, { zoom: zoomOn });

let loadedVersion = null; // of the run, the decisions, the answers and the files; null has the labels loaded again

/** Sends a decision about a flagged label to the server, and returns a time that sorts after all other decisions. */
function saveDecision(item, decision) {
  const isUndo = decision.action === "undo";
  const words = decisionInWords({ ...item, decision: isUndo ? item.decision : decision, why_no_pictures: null });
  const subject = item.pictures.length === 1 ? item.pictures[0].path : item.where;
  const description = isUndo ? `Took back “${words}” for ${subject}` : `${subject}: ${words}`;
  const body = { sample_id: item.sample_id, was: item.was, ...decision, id: newId() };
  save("decide", body, description).catch(reloadAtNextPoll); // which opens a refused one again
  reloadAtNextPoll();
  const now = new Date().toISOString();
  const latest = reviewer.decided[0]?.decision.saved ?? "";
  return now > latest ? now : `${latest}+`; // the server's clock may be ahead of this one
}

/** Shows a label's pictures at full size. A mask or a heat map is no image of the project, and has only one size. */
function zoomOn(pictures, index) {
  const fullSize = pictures.map(({ image_id, src, name, path }) => ({
    src: image_id ? fullSizeAddress(image_id) : src,
    caption: [name, path].filter(Boolean).join(" · "),
  }));
  openZoomOnPictures(fullSize, index);
}

function undo() {
  if (reviewer.decided.length === 0) announce("There is no decision to take back.");
  reviewer.undo();
}

function reloadAtNextPoll() {
  loadedVersion = null;
}

/** Whether loading the labels again would lose or disturb something: a fix, a click, a zoom or an unsaved decision. */
function isMidDecision() {
  const isInUse = document.querySelector("#reviewer :active, #reviewer input:focus, dialog[open]") != null;
  return isInUse || reviewer.draft != null || connection.waiting.some(({ route }) => route === "decide");
}

/** Loads the flagged labels if the tab is open, unless those that the server has are shown already. */
async function loadIfOutdated(state) {
  const version = JSON.stringify([state.review_version, state.answers_version, state.files_version]);
  if (byId("review").hidden || isMidDecision() || loadedVersion === version) return;
  loadedVersion = version;
  try {
    const review = await fetchReview("review", { on_show: reviewer.current?.sample_id });
    if (!review) return;
    if (isMidDecision() || loadedVersion !== version) {
      reloadAtNextPoll();
      return;
    }
    byId("review-note").textContent = describeReview(review, state);
    if (appearanceOf(review.items) !== appearanceOf(reviewer.items)) reviewer.load(review.items);
  } catch (error) {
    fill(byId("review-note"), el("span", { class: "problem" }, error.message));
  }
}

/** Returns all that is drawn of these labels, as text. Drawing the same again would only take the focus away. */
function appearanceOf(items) {
  return JSON.stringify(items.map(({ decision, ...item }) => [item, decision?.action, decision?.label]));
}

/** Returns the note above the labels: how many were flagged, and what becomes of a decision. */
function describeReview(review, state) {
  const sentences = [];
  if (review.note) sentences.push(review.note);
  if (review.more > 0) sentences.push(`${withCommas(review.more)} more follow as these are decided.`);
  if (review.items.length > 0 && !state.cannot_save) {
    sentences.push("Each decision is saved at once, and the next run applies it. Your own files stay as they are.");
  }
  return sentences.join(" ");
}

onKeys(() => !byId("review").hidden && !isDialogOpen() && { "Ctrl+z": undo });
describeKeys("review", {
  k: "Keep the label",
  f: "Fix it to the suggested one",
  d: "Drop it",
  "1 to 9, a, b": "Fix it to that rating, class or picture",
  e: "Type a number in its place",
  "← →": "The previous or next label",
  z: "Zoom",
  "u Ctrl+Z": "Take back the last decision",
});
onState(loadIfOutdated);
