/**
 * @file The Review tab, where flagged labels are kept, fixed or dropped.
 *
 * The global class `Reviewer` (evaluation/report/templates/review.js) draws it, as it does in the report. Here each
 * decision is sent to the server as it is made.
 */
import { byId } from "./dom.js";
import { callApi, latestCallOnly } from "./server.js";
import { onState } from "./state.js";
import { withCommas } from "./text.js";

const fetchReview = latestCallOnly();
const reviewer = new Reviewer(byId("reviewer"), saveDecision, loadMoreIfAllDecided);

let loadedVersion = null; // of the run whose flagged labels are shown; null has them loaded again
let labelsNotLoaded = 0; // the server sends only the most suspect ones at first

/** Sends a decision about a flagged label to the server, and resolves to the time at which it was saved. */
async function saveDecision({ sample_id, was }, decision) {
  const reply = await callApi("decide", { sample_id, was, ...decision });
  return reply.saved;
}

function reloadAtNextPoll() {
  loadedVersion = null;
}

function loadMoreIfAllDecided() {
  if (!reviewer.current && labelsNotLoaded > 0) reloadAtNextPoll();
}

/** Whether a decision is being saved or a fix is being typed. Loading the labels again would lose either. */
function isMidDecision() {
  return reviewer.busy || reviewer.draft != null;
}

/** Loads the flagged labels if the tab is open, unless those of the latest run are shown already. */
async function loadIfOutdated(state) {
  const version = String(state.review_version);
  if (byId("review").hidden || isMidDecision() || loadedVersion === version) return;
  loadedVersion = version;
  try {
    const review = await fetchReview("review");
    if (!review) return;
    if (isMidDecision()) {
      reloadAtNextPoll();
      return;
    }
    labelsNotLoaded = review.more;
    byId("review-note").textContent = describeReview(review, state);
    reviewer.load(review.items);
  } catch (error) {
    fill(byId("review-note"), el("span", { class: "problem" }, error.message));
  }
}

/** Returns the note above the labels: how many were flagged, and what becomes of a decision. */
function describeReview(review, state) {
  const sentences = [];
  if (review.note) sentences.push(review.note);
  if (review.more > 0) sentences.push(`${withCommas(review.more)} more follow once these are decided.`);
  if (review.items.length > 0 && !state.cannot_save) {
    sentences.push("Each decision is saved at once, and the next run applies it. Your own files stay as they are.");
  }
  return sentences.join(" ");
}

window.addEventListener("hashchange", reloadAtNextPoll);
window.addEventListener("focus", reloadAtNextPoll); // another browser tab may have decided some
onState(loadIfOutdated);
