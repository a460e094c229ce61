/** @file The learning curve in the Label tab: the accuracy of the app's quick model on unseen answers, as they grow. */
import { byId, drawIfChanged, svg } from "./dom.js";
import { app, latestCallOnly } from "./server.js";
import "./verdict.js";

const MIN_MILLISECONDS_BETWEEN_FETCHES = 4000; // each curve costs the server a cross-validation
// The plot's area within the SVG, whose size is 280 by 136.
const PLOT = { left: 36, width: 228, top: 8, height: 96 };
const RIGHT_EDGE = 272;

const fetchCurve = latestCallOnly();
let lastFetch = {}; // its `subject`, the `version` of the server's state, and its `time`
let curve = {}; // empty while there are too few answers

/**
 * Draws the learning curve of the aspect being judged, and fetches it again if it is outdated.
 * @param {string} way The way of labelling. Classes have a curve of their own, and all other ways share the score's.
 * @param {string} answerCount How many answers there are, in words.
 */
export async function showCurve(way, answerCount) {
  const learned = way === "classes" ? "classes" : "score";
  const subject = `${app.aspect} ${learned}`;
  const { version } = app.state;
  const isNewSubject = subject !== lastFetch.subject;
  const isDue = version !== lastFetch.version && Date.now() - lastFetch.time > MIN_MILLISECONDS_BETWEEN_FETCHES;
  if (isNewSubject) curve = {};
  if (isNewSubject || isDue) {
    lastFetch = { subject, version, time: Date.now() };
    const reply = await fetchCurve("curve", { way }).catch(() => ({}));
    curve = reply ?? curve;
  }
  const heading = `${answerCount} for the ${learned}`;
  drawIfChanged(byId("curve"), [curve, answerCount, subject], () => [el("h3", {}, heading), curveWithCaption()]);
}

/** Makes the plot and the sentences below it, or a note that there is no curve yet. */
function curveWithCaption() {
  if (!curve.points) {
    const note = "A curve of accuracy shows here after about a dozen varied answers on embedded images.";
    return el("p", { class: "quiet" }, note);
  }
  const [, lastAccuracy] = curve.points.at(-1);
  const caveat =
    "This is a quick model, to guide your labelling. " +
    "Update results trains the real one, and Browse says how good that is.";
  return [
    plot(curve),
    el("p", {}, el("b", {}, percent(lastAccuracy)), ` ${curve.measure}. ${curve.verdict}`),
    el("p", { class: "quiet" }, caveat),
  ];
}

function percent(share) {
  return `${Math.round(100 * share)}%`;
}

/**
 * Plots the accuracy against the number of answers, with a dashed line at the accuracy of guessing.
 * @param {{points: Array<[number, number]>, chance: number}} curve A point is a number of answers and an accuracy.
 * @returns {SVGElement}
 */
function plot({ points, chance }) {
  const accuracies = points.map(([, accuracy]) => accuracy);
  const bottomAccuracy = Math.min(chance, ...accuracies) - 0.03;
  const [mostAnswers] = points.at(-1);
  const xOf = (answers) => PLOT.left + (PLOT.width * answers) / mostAnswers;
  const yOf = (accuracy) => PLOT.top + (PLOT.height * (1 - accuracy)) / (1 - bottomAccuracy);
  const label = (words, x, y, anchor) => svg("text", { x, y, "text-anchor": anchor }, words);

  const chanceY = yOf(chance);
  const hasRoomForTopLabel = chance < 0.9;
  const line = points.map(([answers, accuracy]) => `${xOf(answers)},${yOf(accuracy)}`).join(" ");
  const dots = points.map(([answers, accuracy]) => [
    svg("circle", { cx: xOf(answers), cy: yOf(accuracy), r: 3 }),
    label(String(answers), xOf(answers), 119, "middle"),
  ]);
  return svg(
    "svg",
    { viewBox: "0 0 280 136", role: "img", "aria-label": "Accuracy by the number of answers" },
    svg("line", { x1: PLOT.left, x2: RIGHT_EDGE, y1: chanceY, y2: chanceY }),
    label(percent(chance), 30, chanceY + 4, "end"),
    label("guessing", RIGHT_EDGE, chanceY - 3, "end"),
    hasRoomForTopLabel && label("100%", 30, 12, "end"),
    svg("polyline", { points: line }),
    dots,
    label("answers learned from", 150, 133, "middle"),
  );
}
