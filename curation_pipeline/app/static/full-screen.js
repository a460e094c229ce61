/** @file A dialog that fills the window and has keys of its own: the frame of the large view, compare and zoom. */
import { saveStatusElement } from "./status.js";

export class FullScreenDialog {
  #onClose;

  /**
   * @param {object} options
   * @param {string} options.id
   * @param {string} options.label Its name, for screen readers.
   * @param {() => object} options.actions Returns what each key does. Esc needs no entry: it closes the dialog.
   * @param {object} options.keys What those keys do in words, for the help.
   * @param {() => void} [options.onClose] Is called when the user has closed it, but not after `close()`.
   */
  constructor({ id, label, actions, keys, onClose }) {
    this.#onClose = onClose;
    this.element = el("dialog", { id, class: "full-screen", "aria-label": label, tabindex: -1 });
    this.element.addEventListener("cancel", () => this.dismiss()); // as by a phone's gesture for going back
    document.body.append(this.element);
    onKeys(() => this.#isOnTop() && { Escape: () => this.dismiss(), ...actions() });
    describeKeys(id, keys);
  }

  get isOpen() {
    return this.element.open;
  }

  /** Fills it with a toolbar of these `controls`, and below that the `contents`. */
  fill(controls, ...contents) {
    const closeButton = button("Close", "Esc", () => this.dismiss());
    fill(this.element, el("div", { class: "toolbar" }, closeButton, controls, saveStatusElement()), contents);
  }

  open() {
    if (this.isOpen) return;
    this.element.showModal();
    this.element.focus(); // and not its first button, which Enter and Space would press
  }

  close() {
    this.element.close();
  }

  /** Closes it at the user's wish. */
  dismiss() {
    this.close();
    this.#onClose?.();
  }

  /** Whether it is open, with no other dialog over it. The backdrop of one would cover even the window's corner. */
  #isOnTop() {
    return this.isOpen && this.element.contains(document.elementFromPoint(1, 1));
  }
}

/** Makes a button that, unlike those of `button`, counts each of several quick clicks. */
export function repeatButton(text, name, action) {
  return el("button", { type: "button", title: name, "aria-label": name, onclick: action }, text);
}

/** Makes the buttons for the previous and the next picture, with the element that shows the place between them. */
export function stepControls(step, place) {
  return el(
    "div",
    { class: "steps" },
    repeatButton("←", "Previous", () => step(-1)),
    place,
    repeatButton("→", "Next", () => step(1)),
  );
}
