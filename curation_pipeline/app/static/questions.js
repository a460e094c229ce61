/**
 * @file Asks the Label tab's questions, and sends the answers.
 *
 * The next question is fetched ahead with its pictures, and is shown once the server has the last answer on disk.
 */
import { byId } from "./dom.js";
import { app, callApi } from "./server.js";
import { openViewer } from "./viewer.js";

/**
 * What to ask, and whom: see `QuestionRequest` in requests.py.
 * @typedef {{aspect: string, way: string, goal: string, size: number, rater: ?string}} Setup
 */

/**
 * A question also has the fields of its Setup.
 * @typedef {object} Question
 * @property {string} id For its answer, so that the server keeps one copy of an answer that is sent twice.
 * @property {string[]} images Their ids. There are none if nothing is left to ask.
 * @property {?string} prompt The prompt that the images share.
 * @property {HTMLImageElement[]} pictures The images, already loaded.
 * @property {boolean} isBroken Whether a picture failed to load.
 * @property {boolean} [saveFailed] Whether sending an answer to it has failed.
 */

const ARROWS = { ArrowLeft: "←", ArrowRight: "→", ArrowDown: "↓" };
const MAX_CLASSES_WITH_KEYS = 9;

let setup = null; // null until the first question, and after a failure, so that the next poll tries again
let question = null; // the one on the screen
let questionAhead = null; // a promise of the next
let isSaving = false;
let skippedImages = [];
let answeredQuestions = []; // in this browser tab, oldest first, for Undo

/** Whether questions are being asked under this setup already. */
export function isAskingWith(wantedSetup) {
  return JSON.stringify(wantedSetup) === JSON.stringify(setup);
}

/**
 * Starts asking anew. Earlier answers can still be undone if they have the same aspect and rater.
 * @param {Setup} newSetup
 */
export function startAsking(newSetup) {
  setup = newSetup;
  questionAhead = null;
  skippedImages = [];
  answeredQuestions = answeredQuestions.filter(({ aspect, rater }) => aspect === setup.aspect && rater === setup.rater);
  showStatus("");
  fill(byId("question"));
  showNextQuestion();
}

/** Brings the question up to date if the project has gained images or classes between two states of the server. */
export function adaptToState(state, previousState) {
  if (!question) return;
  const hasNewImages = state.images !== previousState?.images;
  const hasNewClasses = state.settings.classes.join() !== previousState?.settings.classes.join();
  if (question.images.length === 0 && hasNewImages) showNextQuestion();
  else if (hasNewClasses) drawQuestion();
}

/** Shows a sentence below the question. */
export function showStatus(text, { isProblem = false } = {}) {
  fill(byId("receipt"), el("span", { class: isProblem ? "problem" : null }, text));
}

/** Returns a random id. `crypto.randomUUID` would not do: a page on plain HTTP has it only at a loopback address. */
function newAnswerId() {
  const bytes = crypto.getRandomValues(new Uint8Array(12));
  return Array.from(bytes, (byte) => byte.toString(16).padStart(2, "0")).join("");
}

/**
 * Returns the answers that can be given to a question.
 * @param {Question} question
 * @returns {Array<{text: string, keys: string[], value: (number|string)}>} `value` is what the server is sent.
 */
function possibleAnswers({ way, images }) {
  switch (way) {
    case "stars":
      return [1, 2, 3, 4, 5].map((stars) => ({ text: `${stars} ★`, keys: [String(stars)], value: stars }));
    case "likes":
      return [
        { text: "Dislike", keys: ["ArrowLeft", "1"], value: 0 },
        { text: "Like", keys: ["ArrowRight", "2"], value: 1 },
      ];
    case "pairs":
      return [
        { text: "A", keys: ["ArrowLeft", "a", "1"], value: "a" },
        { text: "Tie", keys: ["ArrowDown", "t"], value: "tie" },
        { text: "B", keys: ["ArrowRight", "b", "2"], value: "b" },
      ];
    case "choices":
      return images.map((_, index) => ({ text: String(index + 1), keys: [String(index + 1)], value: index }));
    case "classes":
      return app.state.settings.classes.map((name, index) => {
        const keys = index < MAX_CLASSES_WITH_KEYS ? [String(index + 1)] : [];
        return { text: name, keys, value: name };
      });
  }
}

/**
 * Fetches a question, and waits for its pictures to load.
 * @param {string[]} [imagesOnScreen] Images to leave out besides the skipped ones.
 * @returns {Promise<Question>}
 */
async function fetchQuestion(imagesOnScreen = []) {
  const askedWith = setup;
  const skipped = [...skippedImages, ...imagesOnScreen];
  const { images, prompt } = await callApi("question", { ...askedWith, skipped });
  const pictures = images.map((id, index) => el("img", { src: `image/${id}/large`, alt: `Picture ${index + 1}` }));
  const outcomes = await Promise.allSettled(pictures.map((picture) => picture.decode()));
  const isBroken = outcomes.some(({ status }) => status === "rejected");
  return { ...askedWith, id: newAnswerId(), images, prompt, pictures, isBroken };
}

/** Shows the question that was fetched ahead, or else a new one. It gives way if the setup changes meanwhile. */
async function showNextQuestion() {
  const askedWith = setup;
  question = null;
  try {
    const fetchedAhead = await questionAhead?.catch(() => null);
    const isUsable = fetchedAhead?.images.length > 0 && !fetchedAhead.isBroken;
    const nextQuestion = isUsable ? fetchedAhead : await fetchQuestion();
    if (askedWith === setup) showQuestion(nextQuestion);
  } catch (error) {
    if (askedWith !== setup) return;
    fill(byId("question"), el("p", { class: "problem" }, error.message));
    setup = null;
  }
}

/** Shows a question, and begins to fetch the one after it. */
function showQuestion(newQuestion) {
  question = newQuestion;
  questionAhead = question.images.length > 0 ? fetchQuestion(question.images) : null;
  questionAhead?.catch(() => null); // a failure is dealt with when that question is due
  drawQuestion();
}

/** Draws the present question: its prompt, its pictures and its buttons. */
function drawQuestion() {
  const undoButton = answeredQuestions.length > 0 && button("Undo", "u", undoLastAnswer, { id: "undo" });
  if (question.images.length === 0) {
    drawNothingLeft(undoButton);
    return;
  }
  fill(
    byId("question"),
    question.prompt && el("p", { class: "prompt" }, question.prompt),
    stage(question.pictures.map(makeFigure)),
    el("div", { class: "row answers" }, makeAnswerButtons()),
    el("div", { class: "row" }, button("Skip", "s", skipQuestion), button("Zoom", "z", openInViewer), undoButton),
  );
}

/** Says why there is no question, and offers the skipped images again. */
function drawNothingLeft(undoButton) {
  function askSkippedAgain() {
    skippedImages = [];
    showNextQuestion();
  }
  const hasEnoughImages = app.state.images > 1;
  const reason = hasEnoughImages
    ? "Nothing is left for you to answer in this way."
    : "There are too few pictures so far.";
  const againButton = skippedImages.length > 0 && button("Show the skipped ones", null, askSkippedAgain);
  fill(byId("question"), el("p", {}, reason), el("div", { class: "row" }, againButton, undoButton));
}

/** Makes the figure for one of the question's pictures. A click picks it in a comparison, and otherwise enlarges it. */
function makeFigure(picture, index) {
  const pick = answerThatPicks(index);
  picture.onclick = ({ detail: clickCount }) => {
    if (clickCount > 1) return; // the second half of a double click would answer the next question
    if (pick) sendAnswer(pick.value);
    else openInViewer();
  };
  const attributes = { class: pick ? "pickable" : null, "data-id": question.images[index] };
  return el("figure", attributes, picture, pick && el("figcaption", {}, pick.text));
}

/** Returns the answer that says this picture is the best, or null if the question is no comparison. */
function answerThatPicks(index) {
  if (question.way !== "pairs" && question.way !== "choices") return null;
  const picks = possibleAnswers(question).filter(({ value }) => value !== "tie");
  return picks[index];
}

/** Makes a button for each possible answer, or a sentence on why none can be given. */
function makeAnswerButtons() {
  if (question.isBroken) return el("span", { class: "problem" }, "A picture has changed or cannot be read. Skip it.");
  const answers = possibleAnswers(question);
  if (answers.length === 0) return "Type your classes first.";
  return answers.map(({ text, keys: [key], value }) => {
    const needsHint = key && !text.startsWith(key);
    const keyHint = needsHint ? (ARROWS[key] ?? key) : null;
    return button(text, keyHint, () => sendAnswer(value), { "data-answer": value });
  });
}

/** Sends an answer to the present question, and moves on once the server has saved it. */
async function sendAnswer(value) {
  if (!question || question.isBroken || isSaving) return;
  const answered = question;
  const { aspect, way, rater, id, images } = answered;
  if (!rater) {
    byId("rater").focus();
    showStatus("Type your name first.", { isProblem: true });
    return;
  }
  isSaving = true;
  try {
    // After a failure, the server may hold an answer that this one is to replace.
    if (answered.saveFailed) await callApi("undo", { aspect, way, id });
    await callApi("answer", { aspect, way, rater, id, images, answer: value });
    answeredQuestions.push(answered);
    const given = possibleAnswers(answered).find((answer) => answer.value === value);
    showStatus(`Saved: ${given.text}`);
    if (question === answered) await showNextQuestion();
  } catch (error) {
    answered.saveFailed = true;
    showStatus(`Not saved. ${error.message}`, { isProblem: true });
  }
  isSaving = false;
}

/** Has the server remove the last answer, and asks its question again. */
async function undoLastAnswer() {
  if (answeredQuestions.length === 0 || isSaving) return;
  const { aspect, way, id } = answeredQuestions.at(-1);
  function askAgain() {
    showQuestion(answeredQuestions.pop());
    showStatus("Your last answer is taken back.");
  }
  function showFailure(error) {
    showStatus(`Not taken back. ${error.message}`, { isProblem: true });
  }
  isSaving = true;
  await callApi("undo", { aspect, way, id }).then(askAgain, showFailure);
  isSaving = false;
}

function skipQuestion() {
  if (!question || isSaving) return;
  skippedImages.push(...question.images);
  showStatus("Skipped.");
  showNextQuestion();
}

function openInViewer() {
  openViewer(question.images, 0);
}

/** Returns what each key does now, or null for nothing. No key answers a question whose pictures are out of sight. */
function actionsByKey() {
  if (byId("label").hidden || byId("viewer").open || !question) return null;
  if (!isOnScreen(byId("question").querySelector(".stage"))) {
    return question.images.length === 0 ? { u: undoLastAnswer } : null;
  }
  const actions = { u: undoLastAnswer, s: skipQuestion, z: openInViewer };
  for (const { keys, value } of possibleAnswers(question)) {
    for (const key of keys) actions[key] = () => sendAnswer(value);
  }
  return actions;
}

onKeys(actionsByKey);
