/** @file Beside the question: the verdict on the model, and a curve of its accuracy as the answers grow. */
import { byId, drawIfChanged, svg } from "./dom.js";
import { followRoute, showVerdict } from "./verdict.js";

const MIN_MILLISECONDS_BETWEEN_CURVES = 4000; // each costs the server several cross-validations
// The plot's area within the SVG, whose size is 280 by 136.
const PLOT = { left: 36, width: 228, top: 8, height: 96 };
const RIGHT_EDGE = 272;

const heading = el("h3", {});
const verdictNode = el("div", {});
const curveNode = el("div", {});
const latestCurve = followRoute("curve", drawCurve, MIN_MILLISECONDS_BETWEEN_CURVES);
let shownWay = null;

/**
 * Draws the verdict and the learning curve of the aspect being judged. Call it with each new state.
 * @param {string} way The way of labelling. Classes have a model of their own, and all other ways share the score's.
 * @param {string} answerCount How many answers there are, in words.
 */
export function showCurve(way, answerCount) {
  shownWay = way;
  if (!heading.isConnected) fill(byId("curve"), heading, verdictNode, curveNode);
  heading.textContent = `${answerCount} for the ${way === "classes" ? "classes" : "score"}`;
  showVerdict(verdictNode, way, false);
  drawCurve();
}

/** Draws the plot with its caption, or nothing while there are too few answers. */
function drawCurve() {
  const curve = latestCurve(shownWay);
  drawIfChanged(curveNode, curve, () => curve?.points && [plot(curve), el("p", { class: "quiet" }, curve.caption)]);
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
