/** @file The Label tab's questions: the one on screen, and those fetched ahead with their pictures. */
import { callApi, connection, newId, pause } from "./server.js";

/**
 * What to ask, and whom: see `LabellingSetup` in requests/questions.py.
 * @typedef {{aspect: string, way: string, goal: string, size: number, rater: string, within: ?object,
 *     among: ?string[]}} Setup
 */

/**
 * @typedef {object} Question
 * @property {string} id For its answer.
 * @property {string[]} images Their ids.
 * @property {?string} prompt The prompt that the images share.
 * @property {HTMLImageElement[]} pictures The images, already loaded.
 * @property {boolean} [isAskedAgain] Whether it is back because its answer was undone.
 */

const QUESTIONS_AHEAD = 2;
const SECONDS_FOR_A_QUESTION = 30;
const MAX_UNREADABLE_IN_A_ROW = 5;

/** Supplies questions of one aspect and way of labelling. A fetch that fails is made again at the next `update`. */
export class QuestionQueue {
  /** @type {Question[]} The first is on screen. */
  questions = [];
  /** The ids of the images that the rater has skipped. */
  skipped = new Set();
  /** The ids of the images whose pictures did not load. */
  unreadable = new Set();
  /** Whether the server had no further question. */
  isExhausted = false;
  /** @type {?string} Why the server gave no question. */
  problem = null;
  /** @type {?{left: number, total: number}} How many pictures there are to ask about, and how many lack an answer. */
  progress = null;

  #onChange;
  #isFetching = false;
  #isChecking = false;

  /**
   * @param {Setup} setup
   * @param {(change: {hasLostCurrent?: boolean}) => void} onChange Called whenever there may be something new to draw.
   */
  constructor(setup, onChange) {
    this.setup = setup;
    this.#onChange = onChange;
  }

  get current() {
    return this.questions[0] ?? null;
  }

  /** Moves on to the next question. */
  advance() {
    this.questions.shift();
    this.#onChange({});
    this.#fetchAhead();
  }

  skip() {
    for (const image of this.current.images) this.skipped.add(image);
    const isUnskipped = ({ images }, index) => index === 0 || !images.some((image) => this.skipped.has(image));
    this.questions = this.questions.filter(isUnskipped);
    this.advance();
  }

  /** Lets the skipped and the unreadable images be asked about again. */
  askLeftOutAgain() {
    this.skipped.clear();
    this.unreadable.clear();
    this.isExhausted = false;
    this.#onChange({});
    this.#fetchAhead();
  }

  /** Puts a question whose answer was undone before all others. Its pictures are mostly in the browser's cache. */
  async askAgain({ images, prompt }) {
    const question = await withPictures({ images, prompt });
    const others = this.questions.filter((other) => !hasSameImages(other, question));
    this.questions = [{ ...question, isAskedAgain: true }, ...others];
    this.#onChange({});
  }

  /** Follows the project: drops questions about deleted images, counts what is left, and fetches what is missing. */
  async update() {
    this.#fetchAhead();
    if (this.#isChecking) return;
    this.#isChecking = true;
    const images = this.questions.flatMap((question) => question.images);
    const reply = await this.#call("question_progress", { images }).catch(() => null);
    this.#isChecking = false;
    if (!reply) return;

    const earlier = this.current;
    this.questions = this.questions.filter((question) => {
      const isPromised = question === earlier || question.isAskedAgain;
      const droppedImages = isPromised ? reply.gone : [...reply.gone, ...reply.unwanted];
      return !question.images.some((image) => droppedImages.includes(image));
    });
    this.progress = { left: reply.left, total: reply.total };
    this.#onChange({ hasLostCurrent: earlier !== this.current });
    if (!this.isExhausted && !this.problem) this.#fetchAhead();
  }

  async #fetchAhead() {
    if (this.#isFetching) return;
    this.#isFetching = true;
    try {
      let failures = 0;
      while (this.questions.length <= QUESTIONS_AHEAD) {
        const question = await this.#fetchQuestion();
        this.isExhausted = question.images.length === 0;
        if (this.isExhausted) break;
        failures = this.#accept(question) ? 0 : failures + 1;
        if (failures === MAX_UNREADABLE_IN_A_ROW) throw new Error("The pictures cannot be read.");
        this.#onChange({});
      }
      this.problem = null;
    } catch (error) {
      this.problem = connection.outage ? null : error.message;
    }
    this.#isFetching = false;
    this.#onChange({});
  }

  async #fetchQuestion() {
    const { aspect, way } = this.setup;
    const unsavedAnswers = connection.waiting
      .filter(({ route, body }) => route === "answer" && body.aspect === aspect && body.way === way)
      .map(({ body }) => body);
    const pending = [...unsavedAnswers, ...this.questions].map(({ images }) => images);
    return withPictures(await this.#call("question", { pending, skipped: [...this.skipped, ...this.unreadable] }));
  }

  /** Adds a fetched question, unless it has become pointless meanwhile. Returns whether all its pictures loaded. */
  #accept(question) {
    const failed = question.images.filter((_, index) => !question.pictures[index].naturalWidth);
    for (const image of failed) this.unreadable.add(image);
    const isSkipped = question.images.some((image) => this.skipped.has(image));
    const isQueued = this.questions.some((other) => hasSameImages(other, question));
    if (failed.length === 0 && !isSkipped && !isQueued) this.questions.push(question);
    return failed.length === 0;
  }

  #call(route, body) {
    return callApi(route, { ...this.setup, ...body }, { seconds: SECONDS_FOR_A_QUESTION });
  }
}

/** Returns a Question, once its pictures have loaded or failed to. */
async function withPictures({ images, prompt }) {
  const pictures = images.map((id, index) => el("img", { src: `image/${id}/large`, alt: `Picture ${index + 1}` }));
  const decoded = Promise.allSettled(pictures.map((picture) => picture.decode()));
  await Promise.race([decoded, pause(SECONDS_FOR_A_QUESTION)]);
  return { id: newId(), images, prompt, pictures };
}

function hasSameImages(question, other) {
  return question.images.toSorted().join() === other.images.toSorted().join();
}
