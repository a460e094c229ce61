/**
 * @file Zooming and panning. A `Zoom` says which part of a picture is in view, and a `PicturePane` shows that part.
 *
 * A zoom is measured against the whole picture and not in pixels, so it shows the same part of the scene in pictures of
 * different sizes. It holds when a pane gets another picture, and panes that share one move together.
 */
import { repeatButton } from "./full-screen.js";

const ZOOM_STEP = 1.5;
const PAN_STEP = 0.2; // as a share of the pane
const MAX_SCALE = 16; // screen pixels for each of the picture's
const MAX_DRAG_OF_A_CLICK = 5; // in pixels
const MIN_DRAG_OF_A_SWIPE = 60; // in pixels
const WHEEL_PIXELS_PER_E_FOLD = 400;

/** What the keys of `zoomActions` do, for the help. */
export const ZOOM_KEYS = {
  z: "Zoom in, or out again",
  "+ −": "Zoom by steps",
  "Shift+arrows": "Move about when zoomed in",
};

const clamp = (value, low, high) => Math.min(Math.max(value, low), high);

/** The part of a picture that is in view. It sends the event "change". */
export class Zoom extends EventTarget {
  magnification = 1; // 1 shows the whole picture, as large as fits
  centre = { x: 0.5, y: 0.5 }; // the point in the middle of the pane, as shares of the picture's width and height

  get isZoomedIn() {
    return this.magnification > 1.001;
  }

  set(magnification, centre) {
    this.magnification = magnification;
    this.centre = centre;
    this.dispatchEvent(new Event("change"));
  }

  reset() {
    this.set(1, { x: 0.5, y: 0.5 });
  }
}

/** A frame with one picture, which a click, the wheel or a pinch zooms, and a drag pans. */
export class PicturePane {
  zoomsOnClick = true;
  #zoom;
  #onSwipe;
  #image = null;
  #scaleLabel = el("span", { class: "scale" });
  #pointers = new Map(); // where each finger or pressed mouse is, by its id
  #gesture = { startX: 0, distance: 0, isPinch: false };

  /**
   * @param {Zoom} zoom
   * @param {(step: number) => void} [onSwipe] Is called with 1 or -1 when a finger swipes the whole picture aside.
   */
  constructor(zoom, onSwipe) {
    this.#zoom = zoom;
    this.#onSwipe = onSwipe;
    this.element = el("div", {
      class: "pane",
      onpointerdown: (event) => this.#startGesture(event),
      onpointermove: (event) => this.#continueGesture(event),
      onpointerup: (event) => this.#endGesture(event),
      onpointercancel: (event) => this.#pointers.delete(event.pointerId),
    });
    this.element.addEventListener("wheel", (event) => this.#zoomByWheel(event), { passive: false });
    zoom.addEventListener("change", () => this.#placeImage());
    new ResizeObserver(() => this.#placeImage()).observe(this.element);
  }

  get hasPicture() {
    return this.#image != null;
  }

  /** Shows a picture that has loaded, or for null says that it cannot be loaded. */
  show(image) {
    if (!image) {
      this.showProblem("This picture cannot be loaded.");
      return;
    }
    this.#image = image;
    fill(this.element, image, this.#scaleLabel);
    this.#placeImage();
  }

  showProblem(sentence) {
    this.#image = null;
    fill(this.element, el("p", { class: "problem" }, sentence));
  }

  /** Takes the picture away, while the next one loads. */
  showLoading() {
    this.#image = null;
    fill(this.element, el("p", { class: "quiet" }, "Loading…"));
  }

  /** Switches between the whole picture and its own pixels, or twice its size if that is more. */
  toggleZoom(point) {
    if (!this.#image) return;
    const closeUp = Math.max(1 / this.#scaleThatFits(), 2);
    const target = this.#zoom.isZoomedIn ? 1 : closeUp;
    this.zoomBy(target / this.#zoom.magnification, point);
  }

  /** Zooms so that `point`, in the window's coordinates, or without one the pane's middle, stays where it is. */
  zoomBy(factor, point) {
    if (!this.#image) return;
    const fit = this.#scaleThatFits();
    const before = this.#zoom.magnification;
    const after = clamp(before * factor, Math.min(1 / fit, 1), Math.max(MAX_SCALE / fit, 4));
    const box = this.element.getBoundingClientRect();
    const fromMiddleX = point ? point.x - (box.x + box.width / 2) : 0;
    const fromMiddleY = point ? point.y - (box.y + box.height / 2) : 0;
    const shift = 1 - before / after;
    this.#zoom.set(after, this.#centreMovedBy(fromMiddleX * shift, fromMiddleY * shift));
  }

  /** Moves the view right and down by so many pixels of the screen. */
  panBy(right, down) {
    if (this.#image) this.#zoom.set(this.#zoom.magnification, this.#centreMovedBy(right, down));
  }

  #scaleThatFits() {
    const { naturalWidth, naturalHeight } = this.#image;
    return Math.min(this.element.clientWidth / naturalWidth, this.element.clientHeight / naturalHeight);
  }

  /** Returns the picture's scale and size on the screen, and its centre, moved if need be to keep the pane filled. */
  #geometry() {
    const scale = this.#scaleThatFits() * this.#zoom.magnification;
    const width = this.#image.naturalWidth * scale;
    const height = this.#image.naturalHeight * scale;
    const marginX = Math.min(this.element.clientWidth / width, 1) / 2;
    const marginY = Math.min(this.element.clientHeight / height, 1) / 2;
    const x = clamp(this.#zoom.centre.x, marginX, 1 - marginX);
    const y = clamp(this.#zoom.centre.y, marginY, 1 - marginY);
    return { scale, width, height, x, y };
  }

  #centreMovedBy(right, down) {
    const { width, height, x, y } = this.#geometry();
    return { x: x + right / width, y: y + down / height };
  }

  #placeImage() {
    if (!this.#image || !this.element.clientHeight) return;
    const { scale, width, height, x, y } = this.#geometry();
    Object.assign(this.#image.style, {
      width: `${width}px`,
      height: `${height}px`,
      left: `${Math.round(this.element.clientWidth / 2 - x * width)}px`,
      top: `${Math.round(this.element.clientHeight / 2 - y * height)}px`,
    });
    this.element.classList.toggle("zoomed", this.#zoom.isZoomedIn);
    this.#scaleLabel.textContent = `${Math.round(100 * scale)}%`;
  }

  #zoomByWheel(event) {
    event.preventDefault();
    this.zoomBy(Math.exp(-event.deltaY / WHEEL_PIXELS_PER_E_FOLD), event);
  }

  #startGesture({ button, pointerId, x, y }) {
    if (button !== 0) return;
    if (this.#pointers.size === 0) this.#gesture = { startX: x, distance: 0, isPinch: false };
    else this.#gesture.isPinch = true;
    this.#pointers.set(pointerId, { x, y });
    this.element.setPointerCapture(pointerId);
  }

  #continueGesture({ pointerId, x, y }) {
    const before = this.#pointers.get(pointerId);
    if (!before) return;
    const now = { x, y };
    this.#pointers.set(pointerId, now);
    this.#gesture.distance += distanceBetween(before, now);
    const otherFinger = [...this.#pointers.values()].find((pointer) => pointer !== now);
    if (!otherFinger) {
      this.panBy(before.x - x, before.y - y);
      return;
    }
    this.zoomBy(distanceBetween(now, otherFinger) / Math.max(distanceBetween(before, otherFinger), 1), otherFinger);
  }

  #endGesture(event) {
    if (!this.#pointers.delete(event.pointerId) || this.#gesture.isPinch) return;
    const movedRight = event.x - this.#gesture.startX;
    const canSwipe = event.pointerType === "touch" && !this.#zoom.isZoomedIn;
    if (canSwipe && Math.abs(movedRight) > MIN_DRAG_OF_A_SWIPE) this.#onSwipe?.(-Math.sign(movedRight));
    else if (this.zoomsOnClick && this.#gesture.distance < MAX_DRAG_OF_A_CLICK) this.toggleZoom(event);
  }
}

function distanceBetween(one, other) {
  return Math.hypot(one.x - other.x, one.y - other.y);
}

/** Returns what the keys for zooming and panning do to a pane. */
export function zoomActions(pane) {
  function pan(right, down) {
    const { clientWidth, clientHeight } = pane.element;
    pane.panBy(right * PAN_STEP * clientWidth, down * PAN_STEP * clientHeight);
  }
  return {
    z: () => pane.toggleZoom(),
    "+": () => pane.zoomBy(ZOOM_STEP),
    "=": () => pane.zoomBy(ZOOM_STEP),
    "-": () => pane.zoomBy(1 / ZOOM_STEP),
    "Shift+ArrowLeft": () => pan(-1, 0),
    "Shift+ArrowRight": () => pan(1, 0),
    "Shift+ArrowUp": () => pan(0, -1),
    "Shift+ArrowDown": () => pan(0, 1),
  };
}

/** Makes the buttons that zoom a pane. A touch screen shows none, since a tap and a pinch do the same. */
export function zoomButtons(pane) {
  const actions = zoomActions(pane);
  return el(
    "div",
    { class: "zoom-buttons" },
    button("Zoom", "z", actions.z),
    repeatButton("−", "Zoom out", actions["-"]),
    repeatButton("+", "Zoom in", actions["+"]),
  );
}
