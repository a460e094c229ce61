/**
 * @file Shows the Label tab's questions, and saves the answers.
 *
 * The next question is shown at once, while the answer is being saved. A key or click that cannot count, as when its
 * picture has only just appeared, is never kept for later: the line below the question says that it did not count.
 */
import { byId, drawIfChanged, isDialogOpen } from "./dom.js";
import { openZoom } from "./plain-zoom.js";
import { QuestionQueue } from "./question-queue.js";
import { describeScope } from "./scope.js";
import { app, connection, onReconnect, save } from "./server.js";
import { onState } from "./state.js";
import { counted, withCommas } from "./text.js";
import { undoLast } from "./undo.js";
import { describeAnswer, possibleAnswers } from "./ways.js";

const MILLISECONDS_TO_SEE = 120; // nobody reacts sooner, so an earlier key was not meant for this picture
const MILLISECONDS_TO_NOTICE = 700; // the same, for a picture that took another's place by itself
const MILLISECONDS_TO_READ = 4000;
const ARROWS = { ArrowLeft: "←", ArrowRight: "→", ArrowDown: "↓" };

let queue = null; // null while the tab is closed
let lastQueue = null;
let lastCircumstances = "";
let timeOfNote = 0;
let shownQuestion = null;
let seenQuestion = null; // the last one that has been on screen for long enough to be answered

/**
 * Asks questions under this setup from now on. A new rater is given the question on screen, since they may have typed
 * their name in order to answer it.
 * @param {import("./question-queue.js").Setup} setup
 */
export function askWith(setup) {
  const differsIn = (name) => JSON.stringify(setup[name]) !== JSON.stringify(lastQueue?.setup[name]);
  const changed = Object.keys(setup).filter(differsIn);
  if (!queue || changed.length > 0) {
    const newQueue = new QuestionQueue(setup, (change) => newQueue === queue && drawQuestion(change));
    if (changed.length === 0) newQueue.skipped = lastQueue.skipped;
    if (queue && changed.join() === "rater") newQueue.questions = queue.questions.slice(0, 1);
    queue = newQueue;
    lastQueue = newQueue;
    fill(byId("question-note"));
  }
  drawQuestion();
  queue.update();
}

export function stopAsking() {
  queue = null;
  drawQuestion();
}

/** Shows a question again, whose answer was undone. It must be of the present setup's aspect and way. */
export function askAgain(question) {
  queue?.askAgain(question);
}

/** Says below the question why the last key or click did not do what it usually does. */
function showNote(text) {
  byId("question-note").textContent = text;
  timeOfNote = Date.now();
}

/** Removes the note, unless a quick run of keys has left no time to read it. */
function clearNoteIfRead() {
  if (Date.now() - timeOfNote > MILLISECONDS_TO_READ) fill(byId("question-note"));
}

function answersTo(question) {
  return possibleAnswers(queue.setup.way, question?.images.length ?? queue.setup.size, app.state.settings.classes);
}

function drawQuestion({ hasLostCurrent = false } = {}) {
  const question = queue?.current ?? null;
  if (hasLostCurrent) showNote("The picture that was here has left the folder.");
  if (question !== shownQuestion) {
    shownQuestion = question;
    allowAnswersAfter(hasLostCurrent ? MILLISECONDS_TO_NOTICE : MILLISECONDS_TO_SEE);
  }
  drawScope();
  if (question) {
    drawIfChanged(byId("question"), [question.id, answersTo(question)], () => makeQuestion(question));
    return;
  }
  const reason = whyNoQuestion();
  const hasLeftOut = queue?.isExhausted && queue.skipped.size + queue.unreadable.size > 0;
  const againButton = hasLeftOut && button("Ask about those again", "s", () => queue.askLeftOutAgain());
  drawIfChanged(byId("question"), [reason, hasLeftOut], () => [
    el("p", { class: "no-question" }, reason),
    el("div", { class: "row" }, againButton, button("Undo", "u", undoLast, { id: "undo" })),
  ]);
}

/** Lets the question on screen be answered this long after the browser has painted it. */
function allowAnswersAfter(milliseconds) {
  const question = shownQuestion;
  seenQuestion = null;
  byId("question").setAttribute("aria-busy", "true");
  function allow() {
    if (!question || question !== shownQuestion) return;
    seenQuestion = question;
    byId("question").setAttribute("aria-busy", "false");
  }
  requestAnimationFrame(() => setTimeout(allow, milliseconds));
}

function makeQuestion(question) {
  const answers = answersTo(question);
  const noClasses = ["Type your classes first.", el("kbd", {}, "c")];
  return [
    question.prompt && el("p", { class: "prompt" }, question.prompt),
    stage(question.pictures.map((_, index) => makeFigure(question, index))),
    el("div", { class: "row answers" }, answers.length > 0 ? answers.map(makeAnswerButton) : noClasses),
    el(
      "div",
      { class: "row" },
      button("Skip", "s", skipQuestion),
      button("Zoom", "z", () => zoomIn(0)),
      button("Undo", "u", undoLast, { id: "undo" }),
    ),
  ];
}

/** Makes the figure for one of the question's pictures. A click picks it in a comparison, and otherwise enlarges it. */
function makeFigure(question, index) {
  const pick = answersTo(question).find(({ picture }) => picture === index);
  const picture = question.pictures[index];
  picture.onclick = (event) => {
    if (isRepeatedClick(event)) return;
    if (pick) giveAnswer(pick);
    else zoomIn(index);
  };
  const attributes = { class: pick ? "pickable" : null, "data-id": question.images[index] };
  return el("figure", attributes, picture, pick && el("figcaption", {}, pick.text));
}

function makeAnswerButton(answer) {
  const [key] = answer.keys;
  const needsHint = key && !answer.text.startsWith(key);
  const keyHint = needsHint ? (ARROWS[key] ?? key) : null;
  return button(answer.text, keyHint, () => giveAnswer(answer), { "data-answer": answer.value });
}

function whyNoQuestion() {
  if (queue?.problem) return queue.problem;
  if (!queue?.isExhausted || !queue.progress) return "Waiting for the next picture…";
  const { setup, progress, skipped, unreadable } = queue;
  const isComparison = setup.way === "pairs" || setup.way === "choices";
  if (progress.total < (isComparison ? 2 : 1)) {
    return `There are too few pictures to ask about${describeScope(setup) ? " among these" : " so far"}.`;
  }
  const sentences = ["Nothing is left for you to answer in this way."];
  if (skipped.size > 0) sentences.push(`You skipped ${counted(skipped.size, "picture")}.`);
  if (unreadable.size > 0) sentences.push(`${counted(unreadable.size, "picture")} could not be read.`);
  return sentences.join(" ");
}

/** Says which pictures the questions come from, unless from all, and how many of them have no answer yet. */
function drawScope() {
  const scope = queue && describeScope(queue.setup);
  const progress = queue?.progress;
  const count = progress ? ` ${withCommas(progress.left)} of ${withCommas(progress.total)} left.` : "";
  byId("scope").hidden = !scope;
  byId("scope-text").textContent = `Asking only about ${scope}.${count}`;
}

/** Returns why the question cannot be answered at this moment, or null if it can. */
function whyNotNow() {
  if (connection.waiting.some(({ route }) => route === "undo_last")) return "the undo was not done yet";
  if (!shownQuestion) return "no picture was on screen";
  if (shownQuestion !== seenQuestion) return "its picture had only just appeared";
  return null;
}

function giveAnswer(answer) {
  const { aspect, way, rater } = queue.setup;
  const obstacle = whyNotNow();
  if (obstacle) {
    showNote(`“${answer.text}” was not counted: ${obstacle}.`);
    return;
  }
  clearNoteIfRead();
  const { id, images } = shownQuestion;
  const saved = save("answer", { aspect, way, rater, id, images, answer: answer.value }, describeAnswer(way, answer));
  queue.advance();
  saved.catch(() => null).then(() => queue?.update());
}

function skipQuestion() {
  if (shownQuestion) queue.skip();
}

function zoomIn(index) {
  if (shownQuestion) openZoom(shownQuestion.images, index);
}

/** Gives an answer by key. If the pictures are scrolled out of sight, it brings them back instead. */
function answerByKey(answer) {
  const pictures = byId("question").querySelector(".stage");
  if (pictures && !isOnScreen(pictures)) {
    scrollTo(0, 0);
    showNote(`“${answer.text}” was not counted: the picture was out of sight.`);
    return;
  }
  giveAnswer(answer);
}

function actionsByKey() {
  if (!queue || isDialogOpen()) return null;
  const actions = { u: undoLast, z: () => zoomIn(0), s: shownQuestion ? skipQuestion : () => queue.askLeftOutAgain() };
  for (const answer of answersTo(shownQuestion)) {
    for (const key of answer.keys) actions[key] = (event) => !event.repeat && answerByKey(answer);
  }
  return actions;
}

/** Tries unreadable pictures again when the files or the problems change, as when a drive is back. */
function noteCircumstances({ files_version, problems }) {
  const circumstances = JSON.stringify([files_version, problems]);
  if (circumstances !== lastCircumstances) queue?.unreadable.clear();
  lastCircumstances = circumstances;
}

onState(noteCircumstances);
onReconnect(() => queue?.unreadable.clear());
onKeys(actionsByKey);
