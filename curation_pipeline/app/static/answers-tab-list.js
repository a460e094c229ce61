/** @file The Answers tab's list of the aspect's answers, in which many can be chosen and taken back at once. */
import { byId, drawIfChanged, setOptions } from "./dom.js";
import { currentRater } from "./names.js";
import { app, latestCallOnly, newId, save } from "./server.js";
import { refreshState } from "./state.js";
import { announce } from "./status.js";
import { counted, withCommas } from "./text.js";
import { WAYS } from "./ways.js";

const ANY = ""; // the value of a filter that is off
const ROWS_AT_ONCE = 50;

const fetchAnswers = latestCallOnly();
const title = el("h3");
const raterSelect = el("select", { id: "answers-rater" });
const waySelect = el("select", { id: "answers-way" });
const lastField = el("input", { id: "answers-last", type: "number", min: 1, placeholder: "all" });
const takeTickedButton = el("button", { id: "take-back-ticked", type: "button", onclick: takeBackTicked });
const takeAllButton = el("button", { id: "take-back-all", type: "button", onclick: takeBackAll });
const note = el("p", { role: "status" });
const list = el("ul", { id: "answer-list" });
const moreButton = button("Show more", null, showMore);

const ticked = new Set(); // the ids of answers
let lastTicked = null;
let rowLimit = ROWS_AT_ONCE;
let shown = { filter: null, count: 0, answers: [] };
let fetchedFor = null;

/** The panel, to be put into the tab. */
export const answerListPanel = el(
  "div",
  { class: "panel", id: "answer-list-panel" },
  el("div", { class: "row" }, title, el("kbd", {}, "↓")),
  el(
    "div",
    { class: "row", oninput: changeFilter, onchange: changeFilter },
    el("label", {}, "By ", raterSelect),
    el("label", {}, "Way ", waySelect),
    el("label", {}, "Only the last ", lastField),
    el("kbd", {}, "f"),
  ),
  el("div", { class: "row" }, takeTickedButton, takeAllButton),
  note,
  list,
  moreButton,
);

/** Draws the list for the server's state, if that or the filter has changed. */
export async function drawAnswerList(state) {
  title.textContent = `Answers in “${state.aspect}”`;
  const rater = state.raters.includes(raterSelect.value) ? raterSelect.value : ANY;
  setOptions(raterSelect, [ANY, ...state.raters], rater, (name) => name || "anyone");
  setOptions(waySelect, [ANY, ...Object.keys(WAYS)], waySelect.value, (way) => WAYS[way] ?? "any");

  const last = lastField.value === "" ? null : Number(lastField.value);
  const filter = { aspect: state.aspect, of_rater: rater || null, way: waySelect.value || null, last };
  const inputs = JSON.stringify([filter, rowLimit, state.answers_version]);
  if (inputs === fetchedFor) return;
  fetchedFor = inputs;
  takeAllButton.disabled = true; // until it says the right number
  try {
    const reply = await fetchAnswers("answer_list", { ...filter, limit: rowLimit });
    const remark = reply?.count === 0 && el("span", { class: "quiet" }, "There are none.");
    if (reply) showAnswers({ filter, ...reply }, remark);
  } catch (error) {
    showAnswers({ filter, count: 0, answers: [] }, el("span", { class: "problem" }, error.message));
  }
}

function showAnswers(answerList, remark) {
  shown = answerList;
  const ids = new Set(shown.answers.map(({ id }) => id));
  for (const id of ticked) if (!ids.has(id)) ticked.delete(id);
  const focusedRow = boxes().indexOf(document.activeElement);
  drawIfChanged(list, shown.answers, () => shown.answers.map(makeRow));
  if (focusedRow >= 0) boxes()[Math.min(focusedRow, shown.answers.length - 1)]?.focus();
  fill(note, remark);
  moreButton.hidden = shown.answers.length >= shown.count;
  drawTicks();
}

function makeRow({ id, rater, images, description, time }, index) {
  const box = el("input", { type: "checkbox", "data-id": id, onclick: (event) => tick(index, event) });
  const pictures = images.map((image) => el("img", { src: `image/${image}/small`, alt: "", loading: "lazy" }));
  const when = time && new Date(time).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });
  const origin = el("span", { class: "quiet" }, [rater, when].filter(Boolean).join(", "));
  const text = el("span", {}, description, el("br"), origin);
  return el("li", {}, el("label", {}, box, el("span", { class: "pictures" }, pictures), text));
}

function boxes() {
  return [...list.querySelectorAll("input")];
}

/** Ticks or unticks a row, and with Shift all rows from the one that was ticked before. */
function tick(index, { target: box, shiftKey }) {
  const anchor = shiftKey && lastTicked !== null ? lastTicked : index;
  for (const { id } of shown.answers.slice(Math.min(anchor, index), Math.max(anchor, index) + 1)) {
    if (box.checked) ticked.add(id);
    else ticked.delete(id);
  }
  lastTicked = index;
  drawTicks();
}

function drawTicks() {
  for (const box of boxes()) box.checked = ticked.has(box.dataset.id);
  fill(takeTickedButton, `Take back ${withCommas(ticked.size)} ticked `, el("kbd", {}, "Del"));
  takeTickedButton.disabled = ticked.size === 0;
  takeAllButton.textContent = shown.count > 1 ? `Take back all ${withCommas(shown.count)}` : "Take back all";
  takeAllButton.disabled = shown.count === 0;
}

function changeFilter() {
  rowLimit = ROWS_AT_ONCE;
  lastTicked = null;
  drawAnswerList(app.state);
}

function showMore() {
  rowLimit += ROWS_AT_ONCE;
  drawAnswerList(app.state);
}

function takeBackTicked() {
  if (ticked.size > 0) takeBack({ aspect: shown.filter.aspect, answers: [...ticked] }, ticked.size);
}

/** Takes back what the list shows or would show, but no answer that has been given since it was drawn. */
function takeBackAll() {
  takeBack({ ...shown.filter, until: shown.answers[0].time }, shown.count);
}

async function takeBack(choice, count) {
  ticked.clear();
  drawTicks();
  takeAllButton.disabled = true; // a second click would take back as many again
  const body = { ...choice, rater: currentRater(), id: newId() };
  const reply = await save("take_back", body, `Taking back ${counted(count, "answer")}`).catch(() => null);
  if (reply) announce(`${reply.description}. Ctrl+Z undoes it.`);
  fetchedFor = null;
  await refreshState();
}

/** Moves the focus by some rows. With `isExtending`, it ticks the row that it leaves and the one that it reaches. */
function moveBy(rows, isExtending = false) {
  const all = boxes();
  const from = all.indexOf(document.activeElement);
  const box = all[from < 0 ? 0 : Math.max(0, Math.min(from + rows, all.length - 1))];
  if (!box) return;
  box.focus();
  if (box === all.at(-1) && !moreButton.hidden) showMore();
  if (!isExtending) return;
  for (const passed of [all[from] ?? box, box]) ticked.add(passed.dataset.id);
  drawTicks();
}

function tickAllShown() {
  for (const { id } of shown.answers) ticked.add(id);
  drawTicks();
}

onKeys(() => !byId("answers").hidden && {
  ArrowDown: () => moveBy(1),
  ArrowUp: () => moveBy(-1),
  "Shift+ArrowDown": () => moveBy(1, true),
  "Shift+ArrowUp": () => moveBy(-1, true),
  "Ctrl+a": tickAllShown,
  Delete: takeBackTicked,
  Backspace: takeBackTicked,
  f: () => raterSelect.focus(),
});
describeKeys("answer-list-panel", {
  "↑ ↓": "Move through the answers. With Shift, tick them",
  Space: "Tick an answer",
  "Ctrl+A": "Tick all that are shown",
  Del: "Take back the ticked answers",
  f: "Choose answers by rater, by way, or the last so many",
});
