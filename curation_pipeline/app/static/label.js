// Asking questions. The next one is fetched ahead, and shown once the server has the last answer on disk.
import { $, app, ask, counted, draw, onState, options, preference, refresh } from "./state.js";
import { showCurve } from "./curve.js";
import { openViewer } from "./viewer.js";

const WAYS = { stars: "Stars", likes: "Like or not", pairs: "A or B", choices: "Best of several", classes: "Classes" };
const GOALS = { learn: "Learn my taste", best: "Find the best" };
let setup = null, before = null, question = null, ahead = null, busy = false, skipped = [], given = [];

const newId = () => [...crypto.getRandomValues(new Uint8Array(12))].map((byte) => byte.toString(16).padStart(2, "0")).join("");
const say = (text, isProblem) => fill($("receipt"), el("span", { class: isProblem ? "problem" : null }, text));

// Each is a button's text, its keys, and the answer.
function answersTo({ way, images }) {
  return {
    stars: [1, 2, 3, 4, 5].map((stars) => [`${stars} ★`, [String(stars)], stars]),
    likes: [["Dislike", ["ArrowLeft", "1"], 0], ["Like", ["ArrowRight", "2"], 1]],
    pairs: [["A", ["ArrowLeft", "a", "1"], "a"], ["Tie", ["ArrowDown", "t"], "tie"], ["B", ["ArrowRight", "b", "2"], "b"]],
    choices: images.map((_, place) => [String(place + 1), [String(place + 1)], place]),
    classes: app.state.settings.classes.map((name, place) => [name, place < 9 ? [String(place + 1)] : [], name]),
  }[way];
}

async function fetchQuestion(onScreen = []) {
  const asked = setup, { images, prompt } = await ask("question", { ...asked, skipped: [...skipped, ...onScreen] });
  const pictures = images.map((id, place) => el("img", { src: `image/${id}/large`, alt: `Picture ${place + 1}` }));
  const loaded = await Promise.allSettled(pictures.map((picture) => picture.decode()));
  return { ...asked, id: newId(), images, prompt, pictures, broken: loaded.some((own) => own.status === "rejected") };
}

async function advance() {
  const asked = setup;
  question = null;
  try {
    const waiting = await ahead?.catch(() => null);
    const next = waiting?.images.length && !waiting.broken ? waiting : await fetchQuestion();
    if (asked === setup) show(next);
  } catch (error) {
    if (asked !== setup) return;
    fill($("question"), el("p", { class: "problem" }, error.message));
    setup = null;  // so that it is tried again
  }
}

function show(next) {
  question = next;
  ahead = next.images.length ? fetchQuestion(next.images) : null;
  ahead?.catch(() => null);
  drawQuestion();
}

function drawQuestion() {
  const { way, images, prompt, pictures, broken } = question, answers = answersTo(question);
  const undo = given.length > 0 && button("Undo", "u", takeBack, { id: "undo" });
  if (!images.length) {
    const again = skipped.length > 0 && button("Show the skipped ones", null, () => { skipped = []; advance(); });
    const why = app.state.images > 1 ? "Nothing is left for you to answer in this way." : "There are too few pictures so far.";
    return fill($("question"), el("p", {}, why), el("div", { class: "row" }, again, undo));
  }
  const picks = { pairs: ["a", "b"], choices: [...images.keys()] }[way];
  const keyName = (key) => ({ ArrowLeft: "←", ArrowRight: "→", ArrowDown: "↓" })[key] ?? key;
  pictures.forEach((picture, place) => { picture.onclick = ({ detail }) => detail < 2 && (picks ? answer(picks[place]) : zoom()); });
  fill($("question"),
    prompt && el("p", { class: "prompt" }, prompt),
    stage(pictures.map((picture, place) => el("figure", { class: picks && "pickable", "data-id": images[place] }, picture,
      picks && el("figcaption", {}, way === "pairs" ? "AB"[place] : String(place + 1))))),
    el("div", { class: "row answers" }, broken ? el("span", { class: "problem" }, "A picture has changed or cannot be read. Skip it.")
      : answers.length ? answers.map(([text, [key], value]) => button(text, key && !text.startsWith(key) && keyName(key), () => answer(value), { "data-answer": value }))
        : "Type your classes first."),
    el("div", { class: "row" }, button("Skip", "s", skip), button("Zoom", "z", zoom), undo));
}

async function answer(value) {
  if (!question || question.broken || busy) return;
  const asked = question, { aspect, way, rater, id, images } = asked;
  if (!rater) { $("rater").focus(); return say("Type your name first.", true); }
  busy = true;
  try {
    // After a failure, the server may hold an answer that this one is to replace.
    if (asked.failed) await ask("undo", { aspect, way, id });
    await ask("answer", { aspect, way, rater, id, images, answer: value });
    given.push(asked);
    say(`Saved: ${answersTo(asked).find((own) => own[2] === value)[0]}`);
    if (question === asked) await advance();
  } catch (error) {
    asked.failed = true;
    say(`Not saved. ${error.message}`, true);
  }
  busy = false;
}

async function takeBack() {
  if (!given.length || busy) return;
  const { aspect, way, id } = given.at(-1);
  busy = true;
  await ask("undo", { aspect, way, id }).then(() => {
    show(given.pop());
    say("Your last answer is taken back.");
  }, (error) => say(`Not taken back. ${error.message}`, true));
  busy = false;
}

function skip() {
  if (!question || busy) return;
  skipped.push(...question.images);
  say("Skipped.");
  advance();
}

const zoom = () => openViewer(question.images, 0);

function choose(name, value) {
  preference(name, value);
  document.activeElement.blur();
  follow(app.state);
}

function follow(state) {
  if ($("label").hidden) return;
  const way = preference("way") ?? "stars", goal = way === "classes" ? "learn" : preference("goal") ?? "learn";
  const wanted = { aspect: app.aspect, way, goal, size: Number(preference("size") ?? 4), rater: (preference("rater") ?? "me") || null };
  const row = (id, name, texts, chosen) => draw($(id), chosen, () => Object.entries(texts).map(([value, text]) => button(text, null, () => choose(name, value), { "aria-pressed": value === chosen, "data-value": value })));
  row("ways", "way", WAYS, way);
  row("goals", "goal", GOALS, goal);
  options($("size"), ["3", "4", "6", "9"], String(wanted.size), (size) => `of ${size}`);
  $("size").hidden = way !== "choices";
  $("classes-field").hidden = way !== "classes";
  $("goals").hidden = $("words").hidden = way === "classes";
  const { like, dislike, classes } = state.settings;
  for (const [id, text] of Object.entries({ rater: wanted.rater ?? "", like, dislike, classes: classes.join(", ") })) {
    if (document.activeElement !== $(id) && $(id).known !== text) $(id).value = $(id).known = text;
  }
  $("words-note").textContent = state.reads_text ? "Optional. Words start the score before any answer."
    : state.embedded ? "This encoder cannot read words." : "Words count once images are embedded.";
  const learned = Object.entries(state.answers).filter(([own]) => (own === "classes") === (way === "classes"));
  showCurve(way, counted(learned.reduce((sum, [, count]) => sum + count, 0), "answer"));
  if (JSON.stringify(wanted) !== JSON.stringify(setup)) {
    [setup, ahead, skipped] = [wanted, null, []];
    given = given.filter(({ aspect, rater }) => aspect === wanted.aspect && rater === wanted.rater);
    say("");
    fill($("question"));
    advance();
  } else if (question?.images.length === 0 && state.images !== before?.images) advance();
  else if (question && classes.join() !== before?.settings.classes.join()) drawQuestion();
  before = state;
}

function saveSettings(changes) {
  document.activeElement.blur();
  ask("settings", changes).then(refresh).catch((error) => say(`Not saved. ${error.message}`, true));
}

$("rater").addEventListener("change", () => choose("rater", $("rater").value.trim()));
$("size").addEventListener("change", () => choose("size", $("size").value));
for (const id of ["like", "dislike"]) $(id).addEventListener("change", () => saveSettings({ [id]: $(id).value.trim() }));
$("classes").addEventListener("change", () => saveSettings({ classes: $("classes").value.split(",").map((name) => name.trim()).filter(Boolean) }));
onState(follow);
onKeys(() => {
  if ($("label").hidden || $("viewer").open || !question) return null;
  if (!isOnScreen($("question").querySelector(".stage"))) return question.images.length ? null : { u: takeBack };
  const answering = answersTo(question).flatMap(([, keys, value]) => keys.map((key) => [key, () => answer(value)]));
  return { u: takeBack, s: skip, z: zoom, ...Object.fromEntries(answering) };
});
