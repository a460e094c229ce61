// Reviewing labels, one at a time. An item's `decision` is null, or has an `action`, a `label` and when it was `saved`.

function problemWithFix(item, label) {
  if (!new RegExp(`^(?:${item.pattern})$`, "i").test(label)) return item.hint;
  const [low, high] = item.ends ?? [];
  return item.ends && !(low <= Number(label) && Number(label) <= high) ? `Type a rating from ${low} to ${high}.` : "";
}

class Reviewer {
  // `record(item, decision)` keeps a decision, or for the action "undo" withdraws one, and resolves to its time.
  constructor(root, record, changed = () => {}) {
    Object.assign(this, { root, record, changed, items: [], current: null, draft: null, busy: false });
    onKeys(() => (document.querySelector("dialog[open]") ? null : this.keys()));
    window.addEventListener("beforeunload", (event) => { if (this.draft != null) event.preventDefault(); });
  }

  load(items) {
    this.items = items;
    const same = items.find((item) => item.sample_id === this.current?.sample_id && !item.decision);
    if (!same) this.draft = null;
    this.current = same ?? items.find((item) => !item.decision) ?? null;
    this.draw();
  }

  get decided() {
    return this.items.filter((item) => item.decision).sort((a, b) => (a.decision.saved < b.decision.saved ? 1 : -1));
  }

  keys() {
    if (!isOnScreen(this.root.querySelector(".reviewing"))) return null;
    const item = this.current, keys = { u: () => this.takeBack(this.decided[0]), ArrowLeft: () => this.move(-1), ArrowRight: () => this.move(1) };
    if (!item || !isOnScreen(this.root.querySelector(".stage"))) return item ? null : keys;
    for (const [option, key] of this.optionKeys(item)) if (key) keys[key] = () => this.decide("fix", option);
    if (this.hasSuggestion(item)) keys.f = () => this.decide("fix", item.suggested);
    return Object.assign(keys, {
      k: () => this.decide("keep"), d: () => this.decide("drop"), e: () => this.root.querySelector("input")?.focus(),
      Enter: () => this.confirm(), Escape: () => this.discard(),
    });
  }

  // Digits stand for themselves where the options are numbers, and otherwise for their places.
  optionKeys(item) {
    const numeric = item.options.some((option) => /^-?\d+$/.test(option));
    return item.options.map((option, place) => [option, /^[0-9ab]$/.test(option) ? option : !numeric && place < 9 ? String(place + 1) : null]);
  }

  hasSuggestion(item) {
    return item.suggested != null && item.suggested !== item.was && !problemWithFix(item, item.suggested);
  }

  // A fix that is typed but not confirmed is never dropped without a word.
  isSettled() {
    if (this.draft != null) this.say("Your fix is not confirmed. Confirm it with Enter, or discard it with Esc.");
    return this.draft == null;
  }

  say(text) {
    this.root.querySelector("[role=alert]").textContent = text;
  }

  show(item) {
    if (this.busy || !this.isSettled()) return;
    this.current = item;
    this.draw();
  }

  move(by) {
    const next = this.items.at(this.current ? this.items.indexOf(this.current) + by : Math.min(by, 0));
    if (next) this.show(next);
  }

  confirm() {
    if (this.draft != null) this.decide("fix", this.draft.trim());
  }

  discard() {
    this.draft = null;
    this.draw();
  }

  async decide(action, label) {
    const item = this.current, problem = action === "fix" && problemWithFix(item, label);
    if (problem) return this.say(problem);
    if (action === "fix" && label === item.was) [action, label] = ["keep", undefined];
    await this.store(item, { action, label }, () => {
      const place = this.items.indexOf(item);
      return [...this.items.slice(place), ...this.items.slice(0, place)].find((other) => !other.decision) ?? null;
    });
  }

  async takeBack(item) {
    if (item && this.isSettled()) await this.store(item, { action: "undo" }, () => (item.pictures.length ? item : this.current));
  }

  async store(item, decision, next) {
    if (this.busy) return;
    this.busy = true;
    try {
      const saved = await this.record(item, decision);
      item.decision = decision.action === "undo" ? null : { ...decision, saved };
      this.items = this.items.filter((other) => other.decision || other.pictures.length);
      this.current = next();
      this.discard();
      this.changed();
    } catch (error) {
      this.say(`Not saved. ${error.message}`);
    } finally {
      this.busy = false;
    }
  }

  draw() {
    const decided = this.decided, item = this.current, open = this.items.length - decided.length;
    const alert = el("p", { role: "alert", class: "problem" });
    const card = item ? this.card(item) : el("p", {}, this.items.length ? "Every label here is decided." : "");
    const strip = el("div", { class: "strip" }, this.items.filter((own) => own.pictures.length).map((own) => el("button", {
      "aria-current": own === item, "data-decision": own.decision?.action, "aria-label": own.where, onclick: () => this.show(own),
    }, this.thumbnail(own))));
    const list = el("ul", { class: "decided" }, decided.map((own) => el("li", {}, this.thumbnail(own),
      el("span", {}, `${own.where}: ${this.outcome(own)}`), button("Take back", null, () => this.takeBack(own)))));
    fill(this.root, el("div", { class: "reviewing" }, card, alert), strip, decided.length > 0 && [el("h3", {}, `${decided.length} decided, ${open} to go`), list]);
    strip.scrollLeft = (strip.querySelector("[aria-current=true]")?.offsetLeft ?? 0) - strip.clientWidth / 2;
  }

  thumbnail(item) {
    return item.pictures[0] && el("img", { src: item.pictures[0].thumbnail ?? item.pictures[0].src, alt: "", loading: "lazy" });
  }

  outcome({ decision, was, is_mask, pictures }) {
    const label = is_mask || was == null ? "" : ` ${was}`;
    const done = { keep: `kept${label}`, drop: `dropped${label}`, fix: `fixed${label} to ${decision.label}` }[decision.action];
    return pictures.length ? done : `${done}. This no longer applies, since the label has changed or gone.`;
  }

  card(item) {
    if (!item.pictures.length) return el("p", {}, `${item.where}: ${this.outcome(item)}`);
    const about = {
      [item.is_mask ? "" : item.kind]: item.is_mask ? null : item.was, suggested: item.suggested, aspect: item.aspect, rater: item.rater,
      "chance that it is wrong": item.suspicion == null ? null : `${Math.min(Math.round(100 * item.suspicion), 99)}%`, issues: item.issues.join(", "),
    };
    return [
      el("div", { class: "row" }, el("h3", {}, item.where), item.decision && el("b", {}, `Decided: ${this.outcome(item)}`)),
      item.prompt && el("p", { class: "prompt" }, item.prompt),
      stage(item.control === "order" ? this.ordered(item) : item.pictures.map((picture) => this.figure(item, picture))),
      el("div", { class: "row" },
        button(item.is_mask ? "Keep" : `Keep ${item.was}`, "k", () => this.decide("keep"), { "data-action": "keep" }),
        this.hasSuggestion(item) && button(`Fix to ${item.suggested}`, "f", () => this.decide("fix", item.suggested), { "data-action": "fix" }),
        button("Drop", "d", () => this.decide("drop"), { "data-action": "drop" }),
        button("Previous", "←", () => this.move(-1)), button("Next", "→", () => this.move(1)),
        this.decided.length > 0 && button("Undo", "u", () => this.takeBack(this.decided[0]))),
      el("div", { class: "row" }, this.control(item)),
      facts(about),
    ];
  }

  figure(item, picture) {
    const pickable = item.options.includes(picture.name);
    const caption = [picture.name, picture.chosen && "chosen", picture.path].filter(Boolean).join(" · ");
    const onclick = (event) => { if (pickable && event.detail < 2) this.decide("fix", picture.name); };
    return el("figure", { class: [picture.chosen && "chosen", pickable && "pickable"].filter(Boolean).join(" ") },
      el("img", { src: picture.src, alt: picture.path, onclick }), el("figcaption", { title: caption }, caption));
  }

  // The label is each picture's rank, in the order of the user's own record.
  ordered(item) {
    const ranks = JSON.parse(this.draft ?? item.decision?.label ?? item.was);
    const order = item.pictures.map((_, index) => index).sort((a, b) => ranks[a] - ranks[b]);
    const move = (from, to) => {
      if (!(from in order && to in order)) return;
      order.splice(to, 0, ...order.splice(from, 1));
      this.draft = JSON.stringify(item.pictures.map((_, index) => order.indexOf(index) + 1));
      this.draw();
    };
    return order.map((index, place) => el("figure", {
      draggable: true, ondragstart: (event) => event.dataTransfer.setData("text/place", place), ondragover: (event) => event.preventDefault(),
      ondrop: (event) => { event.preventDefault(); move(parseInt(event.dataTransfer.getData("text/place")), place); },
    }, el("img", { src: item.pictures[index].src, alt: item.pictures[index].path, draggable: false }),
    el("figcaption", {}, `rank ${ranks[index]} · ${item.pictures[index].path}`),
    el("div", { class: "row" }, ["Better", "Worse"].map((text, worse) => el("button", {
      disabled: (place + 2 * worse - 1) in order ? null : "", onclick: () => move(place, place + 2 * worse - 1),
    }, text)))));
  }

  control(item) {
    if (item.control === "options") {
      return ["Or fix it to", this.optionKeys(item).map(([option, key]) => button(option, key !== option && key, () => this.decide("fix", option), { "data-option": option }))];
    }
    if (item.control === "order") {
      if (this.draft == null) return "To fix the order, drag the pictures or move them with their buttons. The best is first.";
      return [button("Use this order", "Enter", () => this.confirm(), { class: "main" }), button("Discard", "Esc", () => this.discard())];
    }
    if (item.control === "none") return null;
    const input = el("input", {
      value: this.draft, size: 10, "aria-label": "Corrected label", inputmode: item.control === "number" ? "decimal" : null,
      oninput: () => { this.draft = input.value || null; },
      onkeydown: (event) => { if (!event.repeat) ({ Enter: () => this.confirm(), Escape: () => this.discard() })[event.key]?.(); },
    });
    return [el("span", {}, "Or type a label ", el("kbd", {}, "e")), input, button("Confirm", "Enter", () => this.confirm())];
  }
}
