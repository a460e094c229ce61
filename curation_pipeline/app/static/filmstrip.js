/** @file A row of thumbnails with their marks, from which one picture is chosen. */
import { drawIfChanged } from "./dom.js";
import { marksBadge } from "./mark-controls.js";
import { onMarked } from "./marks.js";

export class Filmstrip {
  element = el("div", { class: "filmstrip" });
  #files = [];
  #onChoose;

  /** @param {(file: object) => void} onChoose Is called with the file that is clicked. */
  constructor(onChoose) {
    this.#onChoose = onChoose;
    onMarked(() => this.#drawMarks());
  }

  /**
   * @param {object[]} files As the route `images` gives them.
   * @param {string[]} idsOnScreen The images that are shown large. The first is the active one, and is kept in view.
   */
  show(files, idsOnScreen) {
    this.#files = files;
    const ids = files.map(({ id }) => id);
    drawIfChanged(this.element, ids, () => files.map((file, index) => this.#thumbnail(file, index)));
    for (const [index, node] of [...this.element.children].entries()) {
      const isActive = ids[index] === idsOnScreen[0];
      node.setAttribute("aria-current", isActive);
      node.classList.toggle("on-screen", idsOnScreen.includes(ids[index]));
      if (isActive) node.scrollIntoView({ block: "nearest", inline: "center" });
    }
    this.#drawMarks();
  }

  #thumbnail({ id, values }, index) {
    const onclick = () => this.#onChoose(this.#files[index]);
    const attributes = { type: "button", tabindex: -1, title: values.path, "aria-label": values.path, onclick };
    return el("button", attributes, el("img", { src: `image/${id}/small`, alt: "", loading: "lazy" }), el("span"));
  }

  #drawMarks() {
    for (const [index, { id }] of this.#files.entries()) {
      this.element.children[index].lastChild.replaceWith(marksBadge(id));
    }
  }
}
