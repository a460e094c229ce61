// Reviewing labels one at a time: the user keeps, fixes or drops each. The report and the app share this.
//
// An item is one label, as review_items.py makes it. `was` is the label as the user's file has it, and `control` says
// how another is entered. Its `decision` is null, or has an `action`, for a fix a `label`, and when it was `saved`.
// An item without pictures is a decision on a label or picture that has since gone, and can only be taken back.

// Returns why `label` cannot be the item's corrected label, or "" if it can.
function problemWithFix(item, label) {
  if (!new RegExp(`^(?:${item.pattern})$`, "i").test(label)) return item.hint;
  if (!item.ends) return "";
  const [lowest, highest] = item.ends;
  const isInRange = lowest <= Number(label) && Number(label) <= highest;
  return isInRange ? "" : `Type a rating from ${lowest} to ${highest}.`;
}

// Whether the model suggests another label, which the item could be fixed to.
function hasSuggestedFix(item) {
  return item.suggested != null && item.suggested !== item.was && !problemWithFix(item, item.suggested);
}

// Returns [option, key] for each label that the item can be fixed to. The key is null if the option has none.
// Digits stand for themselves where any option is a number, and otherwise for the options' places.
function optionsWithKeys(item) {
  const hasNumbers = item.options.some((option) => /^-?\d+$/.test(option));
  return item.options.map((option, place) => {
    if (/^[0-9ab]$/.test(option)) return [option, option];
    if (!hasNumbers && place < 9) return [option, String(place + 1)];
    return [option, null];
  });
}

// Returns a decided item's decision in words, such as "fixed 1 to 4".
function decisionInWords({ decision, was, is_mask, why_no_pictures }) {
  const oldLabel = is_mask || was == null ? "" : ` ${was}`;
  const words = {
    keep: `kept${oldLabel}`,
    drop: `dropped${oldLabel}`,
    fix: `fixed${oldLabel} to ${decision.label}`,
  }[decision.action];
  return why_no_pictures ? `${words}. ${why_no_pictures}` : words;
}

// Returns a small copy of the item's first picture, if it has any.
function itemThumbnail(item) {
  const [picture] = item.pictures;
  return picture && el("img", { src: picture.thumbnail ?? picture.src, alt: "", loading: "lazy" });
}

// Returns the list of what is known of an item's label.
function itemFacts(item) {
  const label = item.is_mask ? {} : { [item.kind]: item.was };
  // No label is certainly wrong, so this stops at 99.
  const suspicion = item.suspicion == null ? null : `${Math.min(Math.round(100 * item.suspicion), 99)}%`;
  return facts({
    ...label,
    suggested: item.suggested,
    aspect: item.aspect,
    rater: item.rater,
    "chance that it is wrong": suspicion,
    issues: item.issues.join(", "),
  });
}

class Reviewer {
  // `root` is the element to draw in.
  // `record(item, decision)` stores a decision, or for the action "undo" withdraws one, and returns its time.
  // `onChange()` is called after each. `zoom(pictures, index)`, if given, shows one of an item's pictures at full size.
  constructor(root, record, { onChange = () => {}, zoom = null } = {}) {
    this.root = root;
    this.record = record;
    this.onChange = onChange;
    this.zoom = zoom;
    this.items = [];
    this.current = null;  // the item on show, or null once all are decided
    this.draft = null;  // a fix that has been typed or dragged, but not confirmed
    onKeys(() => (document.querySelector("dialog[open]") ? null : this.actionsByKey()));
    window.addEventListener("beforeunload", (event) => {
      if (this.draft != null) event.preventDefault();
    });
  }

  // Replaces the items. The one on show stays, with its draft, unless it has gone or has been decided elsewhere.
  load(items) {
    this.items = items;
    const undecided = items.filter((item) => !item.decision);
    const mayStay = this.current?.decision ? items : undecided;
    const stillOnShow = mayStay.find((item) => item.sample_id === this.current?.sample_id);
    if (!stillOnShow) this.draft = null;
    this.current = stillOnShow ?? undecided[0] ?? null;
    this.draw();
  }

  // The items that have a decision, the latest first.
  get decided() {
    const latestFirst = (one, other) => (one.decision.saved < other.decision.saved ? 1 : -1);
    return this.items.filter((item) => item.decision).sort(latestFirst);
  }

  // Returns what each key does now. Keys do nothing while the user cannot see what they would act on.
  actionsByKey() {
    if (!isOnScreen(this.root.querySelector(".reviewing"))) return null;
    const actions = {
      u: () => this.undo(),
      ArrowLeft: () => this.move(-1),
      ArrowRight: () => this.move(1),
    };
    const item = this.current;
    if (!item) return actions;
    if (!isOnScreen(this.root.querySelector(".stage"))) return null;

    for (const [option, key] of optionsWithKeys(item)) {
      if (key) actions[key] = () => this.decide("fix", option);
    }
    if (hasSuggestedFix(item)) actions.f = () => this.decide("fix", item.suggested);
    if (this.zoom) actions.z = () => this.zoom(item.pictures, 0);
    return {
      ...actions,
      k: () => this.decide("keep"),
      d: () => this.decide("drop"),
      e: () => this.root.querySelector("input")?.focus(),
      Enter: () => this.confirmDraft(),
      Escape: () => this.discardDraft(),
    };
  }

  // Returns whether a fix is waiting to be confirmed, and if so says that. One is never dropped without a word.
  warnOfUnconfirmedFix() {
    if (this.draft == null) return false;
    this.showProblem("Your fix is not confirmed. Confirm it with Enter, or discard it with Esc.");
    return true;
  }

  showProblem(text) {
    this.root.querySelector("[role=alert]").textContent = text;
  }

  show(item) {
    if (this.warnOfUnconfirmedFix()) return;
    this.current = item;
    this.draw();
  }

  // Shows the next item for a step of 1, and the previous one for -1. With none on show, those are the first and last.
  move(step) {
    const index = this.current ? this.items.indexOf(this.current) + step : Math.min(step, 0);
    const item = this.items.at(index);
    if (item) this.show(item);
  }

  confirmDraft() {
    if (this.draft != null) this.decide("fix", this.draft.trim());
  }

  discardDraft() {
    this.draft = null;
    this.draw();
  }

  // Keeps, drops or fixes the item on show, and goes on to the next undecided one. A fix to the same label keeps it.
  decide(action, label) {
    const item = this.current;
    let decision = { action, label };
    if (action === "fix") {
      const problem = problemWithFix(item, label);
      if (problem) return this.showProblem(problem);
      if (label === item.was) decision = { action: "keep" };
    }
    this.store(item, decision, () => this.nextUndecided(item));
  }

  // Returns the first undecided item from this one on, going round to the start, or null.
  nextUndecided(item) {
    const index = this.items.indexOf(item);
    const fromHereOn = [...this.items.slice(index), ...this.items.slice(0, index)];
    return fromHereOn.find((other) => !other.decision) ?? null;
  }

  // Withdraws the latest decision.
  undo() {
    this.takeBack(this.decided[0]);
  }

  // Withdraws the decision on an item, and shows that item again.
  takeBack(item) {
    if (!item || this.warnOfUnconfirmedFix()) return;
    this.store(item, { action: "undo" }, () => (item.pictures.length ? item : this.current));
    const card = this.root.querySelector(".reviewing");
    if (!isOnScreen(card.querySelector(".stage") ?? card)) card.scrollIntoView({ block: "center" });
  }

  // Records a decision, and then shows the item that `chooseNext()` returns.
  store(item, decision, chooseNext) {
    const saved = this.record(item, decision);
    item.decision = decision.action === "undo" ? null : { ...decision, saved };
    this.items = this.items.filter((other) => other.decision || other.pictures.length);
    this.current = chooseNext();
    this.discardDraft();
    this.onChange();
  }

  // Draws everything anew: the item on show, a strip of all items, and the list of decisions.
  draw() {
    const allDone = this.items.length ? "Every label here is decided." : "";
    const card = this.current ? this.card(this.current) : el("p", {}, allDone);
    const problem = el("p", { role: "alert", class: "problem" });
    const strip = this.strip();
    fill(this.root, el("div", { class: "reviewing" }, card, problem), strip, this.decisionList());
    const currentOffset = strip.querySelector("[aria-current=true]")?.offsetLeft ?? 0;
    strip.scrollLeft = currentOffset - strip.clientWidth / 2;
  }

  // Returns a row of thumbnails, each of which shows its item when it is clicked.
  strip() {
    const thumbnailButton = (item) => {
      const attributes = {
        "aria-current": item === this.current,
        "data-decision": item.decision?.action,
        "aria-label": item.where,
        onclick: () => this.show(item),
      };
      return el("button", attributes, itemThumbnail(item));
    };
    return el("div", { class: "strip" }, this.items.filter((item) => item.pictures.length).map(thumbnailButton));
  }

  // Returns the decisions under a heading, each with a button to take it back, or null if there are none.
  decisionList() {
    const decided = this.decided;
    if (!decided.length) return null;
    const lines = decided.map((item) => el("li", {},
      itemThumbnail(item),
      el("span", {}, `${item.where}: ${decisionInWords(item)}`),
      button("Take back", null, () => this.takeBack(item)),
    ));
    const heading = el("h3", {}, `${decided.length} decided, ${this.items.length - decided.length} to go`);
    return [heading, el("ul", { class: "decided" }, lines)];
  }

  // Returns an item's pictures, with the buttons that decide on it and what is known of its label.
  card(item) {
    if (!item.pictures.length) return el("p", {}, `${item.where}: ${decisionInWords(item)}`);
    const figures = item.control === "order"
      ? this.rankedFigures(item)
      : item.pictures.map((picture) => this.figure(item, picture));
    return [
      el("div", { class: "row" },
        el("h3", {}, item.where),
        item.decision && el("b", {}, `Decided: ${decisionInWords(item)}`),
      ),
      item.prompt && el("p", { class: "prompt" }, item.prompt),
      stage(figures),
      el("div", { class: "row" }, this.decisionButtons(item)),
      el("div", { class: "row" }, this.fixControls(item)),
      itemFacts(item),
    ];
  }

  decisionButtons(item) {
    const decisionButton = (text, key, action, label) =>
      button(text, key, () => this.decide(action, label), { "data-action": action });
    return [
      decisionButton(item.is_mask ? "Keep" : `Keep ${item.was}`, "k", "keep"),
      hasSuggestedFix(item) && decisionButton(`Fix to ${item.suggested}`, "f", "fix", item.suggested),
      decisionButton("Drop", "d", "drop"),
      this.zoom && button("Zoom", "z", () => this.zoom(item.pictures, 0)),
      button("Previous", "←", () => this.move(-1)),
      button("Next", "→", () => this.move(1)),
      this.decided.length > 0 && button("Undo", "u", () => this.undo()),
    ];
  }

  // Returns one picture with its caption. A click makes it the winner where the label names one, and otherwise zooms.
  figure(item, picture) {
    const canWin = item.options.includes(picture.name);
    const onclick = (event) => {
      if (isRepeatedClick(event)) return;
      if (canWin) this.decide("fix", picture.name);
      else this.zoom?.(item.pictures, item.pictures.indexOf(picture));
    };
    const classes = [picture.chosen && "chosen", canWin && "pickable"].filter(Boolean).join(" ");
    const caption = [picture.name, picture.chosen && "chosen", picture.path].filter(Boolean).join(" · ");
    return el("figure", { class: classes },
      el("img", { src: picture.src, alt: picture.path, onclick }),
      el("figcaption", { title: caption }, caption),
    );
  }

  // Returns a ranking's pictures, the best first, to be reordered by dragging or with buttons.
  // Its label is a JSON list of each picture's rank, in the order in which the user's record has the pictures.
  rankedFigures(item) {
    const ranks = JSON.parse(this.draft ?? item.decision?.label ?? item.was);
    const indices = item.pictures.map((_, index) => index);
    const bestFirst = [...indices].sort((one, other) => ranks[one] - ranks[other]);
    const isPlace = (place) => place >= 0 && place < bestFirst.length;

    const movePicture = (from, to) => {
      if (!isPlace(from) || !isPlace(to)) return;
      const [moved] = bestFirst.splice(from, 1);
      bestFirst.splice(to, 0, moved);
      this.draft = JSON.stringify(indices.map((index) => bestFirst.indexOf(index) + 1));
      this.draw();
    };
    const moveButton = (text, from, to) =>
      el("button", { disabled: isPlace(to) ? null : "", onclick: () => movePicture(from, to) }, text);

    return bestFirst.map((index, place) => {
      const { src, path } = item.pictures[index];
      const dragging = {
        draggable: true,
        ondragstart: (event) => event.dataTransfer.setData("text/place", place),
        ondragover: (event) => event.preventDefault(),  // which allows a drop here
        ondrop: (event) => {
          event.preventDefault();
          movePicture(parseInt(event.dataTransfer.getData("text/place")), place);
        },
      };
      return el("figure", dragging,
        el("img", { src, alt: path, draggable: false, onclick: () => this.zoom?.(item.pictures, index) }),
        el("figcaption", {}, `rank ${ranks[index]} · ${path}`),
        el("div", { class: "row" }, moveButton("Better", place, place - 1), moveButton("Worse", place, place + 1)),
      );
    });
  }

  // Returns the controls with which another label is entered, or null where the label cannot be fixed.
  fixControls(item) {
    switch (item.control) {
      case "none": return null;
      case "options": return this.optionButtons(item);
      case "order": return this.orderButtons();
      default: return this.labelField(item);
    }
  }

  optionButtons(item) {
    const buttons = optionsWithKeys(item).map(([option, key]) => {
      const shownKey = key === option ? null : key;
      return button(option, shownKey, () => this.decide("fix", option), { "data-option": option });
    });
    return ["Or fix it to", buttons];
  }

  orderButtons() {
    if (this.draft == null) {
      return "To fix the order, drag the pictures or move them with their buttons. The best is first.";
    }
    return [
      button("Use this order", "Enter", () => this.confirmDraft(), { class: "main" }),
      button("Discard", "Esc", () => this.discardDraft()),
    ];
  }

  labelField(item) {
    const input = el("input", {
      value: this.draft,
      size: 10,
      "aria-label": "Corrected label",
      inputmode: item.control === "number" ? "decimal" : null,
      oninput: () => {
        this.draft = input.value || null;
      },
      onkeydown: (event) => {
        if (event.repeat) return;
        if (event.key === "Enter") this.confirmDraft();
        if (event.key === "Escape") this.discardDraft();
      },
    });
    return [
      el("span", {}, "Or type a label ", el("kbd", {}, "e")),
      input,
      button("Confirm", "Enter", () => this.confirmDraft()),
    ];
  }
}
