/** @file A picture's *marks*, which are its stars and its flag (pick or reject): buttons that set them, and a badge. */
import { markByKey, MARKING_KEYS, marksOf, onMarked } from "./marks.js";
import { announce } from "./status.js";

const STARS = [1, 2, 3, 4, 5];

/** What the keys of `MarkControls` do, for the help. */
export const HELP_ON_MARKS = {
  "1 to 5, 0": "Give stars in place of your earlier ones, or take them away",
  "p x u": "Pick, reject, or take the flag away",
  "Ctrl+Z": "Undo",
};

/** The keys and buttons that mark the picture on screen. A click on a button that is pressed takes its mark away. */
export class MarkControls {
  #file = null;
  #hasRefused = false; // whether the status says that nothing was marked
  #starButtons = STARS.map((stars) => this.#toggle("★", String(stars), "0", { "aria-label": `${stars} of 5 stars` }));
  #pickButton = this.#toggle(["Pick ", el("kbd", {}, "p")], "p", "u", { class: "pick" });
  #rejectButton = this.#toggle(["Reject ", el("kbd", {}, "x")], "x", "u", { class: "reject" });

  constructor() {
    const stars = el("div", { class: "stars" }, this.#starButtons, el("kbd", {}, "1-5"));
    this.element = el("div", { class: "mark-controls" }, stars, this.#pickButton, this.#rejectButton);
    onMarked(() => this.#draw());
  }

  /** Says which file is on screen: null while one is loading, or cannot be loaded. */
  setFile(file) {
    if (this.#file && !file && this.#hasRefused) {
      this.#hasRefused = false;
      announce(null); // the user has moved on, and would take it to be about the next picture
    }
    this.#file = file;
    this.#draw();
  }

  /** Returns what the keys for marking do. */
  actions() {
    return Object.fromEntries(MARKING_KEYS.map((key) => [key, () => this.mark(key)]));
  }

  /** Gives the picture on screen the mark that a key stands for. */
  mark(key) {
    this.ifOnScreen(() => markByKey(key, [this.#file.id], this.#file.values.path));
  }

  /** Calls `mark` if there is a picture to see, and otherwise says that nothing was marked. */
  ifOnScreen(mark) {
    this.#hasRefused = !this.#file;
    if (this.#file) mark();
    else announce("Not marked: the picture was not on screen yet.");
  }

  /** Makes a button that does what `key` does, or while it is pressed, what `clearingKey` does. */
  #toggle(text, key, clearingKey, attributes) {
    const toggle = button(text, null, () => this.mark(toggle.isPressed ? clearingKey : key), attributes);
    toggle.title = `Key ${key}. To take it away, click again or press ${clearingKey}`;
    return toggle;
  }

  #draw() {
    const { stars, flag } = this.#file ? marksOf(this.#file.id) : {};
    for (const [index, star] of this.#starButtons.entries()) {
      setPressed(star, STARS[index] === stars);
      star.classList.toggle("lit", STARS[index] <= stars);
    }
    setPressed(this.#pickButton, flag === "pick");
    setPressed(this.#rejectButton, flag === "reject");
  }
}

function setPressed(toggle, isPressed) {
  toggle.isPressed = isPressed;
  toggle.setAttribute("aria-pressed", isPressed);
}

/** Makes a few words that show an image's marks, such as "Picked ★★★". */
export function marksBadge(imageId) {
  const { stars, flag } = marksOf(imageId);
  const flagText = { pick: "Picked", reject: "Rejected" }[flag];
  const words = [flagText, "★".repeat(stars ?? 0)].filter(Boolean);
  return el("span", { class: "marks-badge", "data-flag": flag }, words.join(" "));
}
