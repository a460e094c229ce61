/** @file The status that is always in view: whether all changes are saved, and whether the app can be reached. */
import { drawIfChanged } from "./dom.js";
import { connection, discardChange, dismissRefusals, onConnection } from "./server.js";
import { counted } from "./text.js";

const MILLISECONDS_UNTIL_OVERDUE = 2000;
const MAX_REFUSALS_SHOWN = 3;

const statusElements = [];
let announcement = null; // shown in place of "Saved", until the next change is made

/** Makes an element that keeps showing the status. The header has one, and so needs any dialog that covers it. */
export function saveStatusElement() {
  const element = el("div", { class: "save-status", role: "status" });
  statusElements.push(element);
  drawStatus();
  return element;
}

/** Says what has just happened, such as "Took back 3 ★ for beach.jpg." */
export function announce(text) {
  announcement = text;
  drawStatus();
}

/**
 * Returns the status as lines, each with its `text`.
 * @returns {Array<{text: string, isProblem?: boolean, action?: ("discard"|"dismiss")}>}
 */
function statusLines() {
  const { outage, waiting, obstacle, lastSaved } = connection;
  const lines = refusalLines();
  if (waiting.length > 0) {
    const isOverdue = Date.now() - waiting[0].time > MILLISECONDS_UNTIL_OVERDUE;
    const reason = outage ?? obstacle ?? (isOverdue ? "The app is slow to answer." : null);
    if (!reason) return [...lines, { text: "Saving…" }];
    const what = waiting.length === 1 ? waiting[0].description : counted(waiting.length, "change");
    const outlivesPage = !waiting.some(({ isOnlyInMemory }) => isOnlyInMemory);
    const advice = outlivesPage ? "This browser keeps what is waiting." : "Keep this page open until it is saved.";
    const text = `Not saved yet: ${what}. ${reason} ${advice}`;
    return [...lines, { text, isProblem: true, action: obstacle && !outage ? "discard" : null }];
  }
  if (outage) return [...lines, { text: outage, isProblem: true }];
  const news = announcement ?? (lastSaved && `Saved: ${lastSaved}`);
  return news ? [...lines, { text: news }] : lines;
}

function refusalLines() {
  const { refused } = connection;
  const texts = refused.map(({ change, reason }) => `Not saved: ${change.description}. ${reason}`);
  const shown = texts.slice(0, MAX_REFUSALS_SHOWN);
  if (texts.length > shown.length) shown.push(`Not saved: ${counted(texts.length - shown.length, "more change")}.`);
  return shown.map((text, index) => ({ text, isProblem: true, action: index === shown.length - 1 ? "dismiss" : null }));
}

function makeLine({ text, isProblem, action }) {
  return el(
    "p",
    { class: isProblem ? "problem" : "quiet", title: isProblem ? null : text },
    text,
    action === "dismiss" && button("Dismiss", "Shift+D", dismissRefusals),
    action === "discard" && button("Discard the oldest", null, () => discardChange(connection.waiting[0])),
  );
}

function drawStatus() {
  if (connection.waiting.length > 0) announcement = null;
  const lines = statusLines();
  for (const element of statusElements) drawIfChanged(element, lines, () => lines.map(makeLine));
}

onConnection(drawStatus);
setInterval(drawStatus, MILLISECONDS_UNTIL_OVERDUE / 4);
onKeys(() => connection.refused.length > 0 && { "Shift+d": dismissRefusals });
window.addEventListener("beforeunload", (event) => {
  if (connection.waiting.length > 0) event.preventDefault(); // the browser then asks whether to leave
});
