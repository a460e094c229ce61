/**
 * @file Says how good the model is, above the grid and beside the question, and whether a newer one is held back.
 *
 * Classes have a model of their own, and all other *ways* of labelling share that of the score. With no way, the
 * verdict is on whichever of the two the report grades.
 */
import { byId, drawIfChanged } from "./dom.js";
import { app, callApi } from "./server.js";
import { onState, refreshState } from "./state.js";

let isSwitching = false; // whether the newest model is being put in use
let switchProblem = "";

/**
 * Makes a function that returns a route's latest reply, and fetches it again when the server's state has moved on.
 *
 * The replies cost the server a cross-validation. So only one is fetched at a time, with a rest after it that grows
 * with the time that it took, which leaves the server free for the next question.
 * @param {string} route
 * @param {() => void} onReply Called when a new reply has come.
 * @param {number} [minRest] The shortest rest, in milliseconds.
 * @returns {(way: ?string) => ?object} It gives null until the first reply for this aspect and way.
 */
export function followRoute(route, onReply, minRest = 0) {
  let latest = {}; // the `key` and the state's `version` that were asked for, and the `reply`
  let isFetching = false;
  let restUntil = 0;

  async function fetchReply(key, way) {
    const { version } = app.state;
    const startTime = Date.now();
    isFetching = true;
    try {
      latest = { key, version, reply: await callApi(route, { way }) };
    } catch {
      return; // the header tells of an outage, and the next state tries again
    } finally {
      isFetching = false;
    }
    const rest = Math.max(minRest, 2 * (Date.now() - startTime));
    restUntil = Date.now() + rest;
    onReply();
  }

  return (way) => {
    const key = `${app.aspect} ${way}`;
    const isOtherKey = key !== latest.key;
    const isDue = app.state.version !== latest.version && Date.now() >= restUntil;
    if (!isFetching && (isOtherKey || isDue)) fetchReply(key, way);
    return isOtherKey ? null : latest.reply;
  };
}

const latestVerdict = followRoute("verdict", () => drawLast());
let drawLast = () => {};

/**
 * Draws the verdict into a node, with any notice of a model that is held back. Call it with each new state.
 * @param {Element} node
 * @param {?string} way
 * @param {boolean} isFolded Whether all but the grade is hidden until it is clicked.
 */
export function showVerdict(node, way, isFolded) {
  drawLast = () => showVerdict(node, way, isFolded);
  if (!node.children.length) fill(node, el("div", { class: "grade" }), el("div", { class: "model-notice" }));
  const [gradeNode, noticeNode] = node.children;

  const verdict = latestVerdict(way);
  const wasOpen = gradeNode.querySelector("details")?.open;
  drawIfChanged(gradeNode, verdict, () => verdict?.summary && makeGrade(verdict, isFolded, wasOpen));

  const { model_notice: notice, unused_answers: unusedAnswers } = app.state;
  drawIfChanged(noticeNode, [notice, unusedAnswers, isSwitching, switchProblem], () => [
    notice && makeNotice(notice),
    unusedAnswers && el("p", {}, unusedAnswers),
  ]);
}

function makeGrade({ grade, summary, details }, isFolded, isOpen) {
  const heading = el("b", { "data-grade": grade }, summary);
  if (!isFolded || !details) return el("p", {}, heading, ` ${details}`);
  const folded = el("details", {}, el("summary", {}, heading), el("p", {}, details));
  folded.open = Boolean(isOpen);
  return folded;
}

function makeNotice({ text, button: label }) {
  const action = label && button(isSwitching ? "Switching…" : label, null, useNewest);
  if (action) action.disabled = isSwitching;
  return el("p", { role: "status" }, `${text} `, action, el("span", { class: "problem" }, switchProblem));
}

/** Puts the newest model in use. The server first waits for any run that is going. */
async function useNewest() {
  isSwitching = true;
  switchProblem = "";
  drawLast();
  try {
    await callApi("use_newest", {}, { seconds: Infinity });
    await refreshState();
  } catch (error) {
    switchProblem = ` ${error.message}`;
  }
  isSwitching = false;
  drawLast();
}

onState(() => {
  if (!byId("browse").hidden) showVerdict(byId("verdict"), null, true);
});
