// Accuracy on answers that the head had not seen, as the answers grow.
import { $, app, draw, latestOnly, svg } from "./state.js";

const askCurve = latestOnly(), SECONDS_BETWEEN = 4;
let asked = {}, curve = {};

export async function showCurve(way, count) {
  const about = `${app.aspect} ${way === "classes"}`, { version } = app.state;
  if (about !== asked.about) curve = {};
  if (about !== asked.about || (version !== asked.version && Date.now() - asked.at > 1000 * SECONDS_BETWEEN)) {
    asked = { about, version, at: Date.now() };
    curve = await askCurve("curve", { way }).catch(() => ({})) ?? curve;
  }
  draw($("curve"), [curve, count, about], () => [el("h3", {}, `${count} for the ${way === "classes" ? "classes" : "score"}`), curve.points ? [
    plot(curve), el("p", {}, el("b", {}, percent(curve.points.at(-1)[1])), ` ${curve.measure}. ${curve.verdict}`),
    el("p", { class: "quiet" }, "This is a quick model, to guide your labelling. Update results trains the real one, and Browse says how good that is."),
  ] : el("p", { class: "quiet" }, "A curve of accuracy shows here after about a dozen varied answers on embedded images.")]);
}

const percent = (share) => `${Math.round(100 * share)}%`;

function plot({ points, chance }) {
  const lowest = Math.min(chance, ...points.map(([, share]) => share)) - 0.03, most = points.at(-1)[0];
  const x = (size) => 36 + 228 * size / most, y = (share) => 8 + 96 * (1 - share) / (1 - lowest);
  const text = (words, left, top, anchor) => svg("text", { x: left, y: top, "text-anchor": anchor }, words);
  return svg("svg", { viewBox: "0 0 280 136", role: "img", "aria-label": "Accuracy by the number of answers" },
    svg("line", { x1: 36, x2: 272, y1: y(chance), y2: y(chance) }), text(percent(chance), 30, y(chance) + 4, "end"), text("guessing", 272, y(chance) - 3, "end"),
    chance < 0.9 && text("100%", 30, 12, "end"), svg("polyline", { points: points.map(([size, share]) => `${x(size)},${y(share)}`).join(" ") }),
    points.map(([size, share]) => [svg("circle", { cx: x(size), cy: y(share), r: 3 }), text(String(size), x(size), 119, "middle")]),
    text("answers learned from", 150, 133, "middle"));
}
