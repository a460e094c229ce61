"use strict";
const cards = Array.from(document.querySelectorAll("[data-review]"));
const decisions = new Map();
const statusLine = document.getElementById("status");
let unsaved = false;

// The same forms that the pipeline accepts, so that a slip shows now and not in the next run.
function problemWith(label, item) {
  return new RegExp(`^(?:${item.pattern})$`, "i").test(label) ? "" : item.hint;
}

function decide(card, action) {
  const item = JSON.parse(card.dataset.review);
  const input = card.querySelector("input");
  const decision = { sample_id: item.sample_id, source: item.source, row: item.row, image_ids: item.image_ids, was: item.was, action };
  if (action === "fix") {
    if (!input) return;
    decision.label = input.value.trim();
    input.setCustomValidity(problemWith(decision.label, item));
    if (!input.reportValidity()) return;
  }
  if (action) decisions.set(item.sample_id, decision); else decisions.delete(item.sample_id);
  card.dataset.decision = action;
  card.querySelectorAll("button").forEach((button) => button.setAttribute("aria-pressed", button.dataset.action === action));
  unsaved = decisions.size > 0;
  statusLine.textContent = `${decisions.size} of ${cards.length} decided`;
  (action && cards[cards.indexOf(card) + 1] || card).focus();
}

function save() {
  if (!decisions.size) { statusLine.textContent = "Nothing is decided yet."; return; }
  const saved = new Date().toISOString();
  const file = { format_version: Number(document.body.dataset.format), project: document.body.dataset.project, saved, decisions: [...decisions.values()] };
  const link = document.createElement("a");
  link.href = URL.createObjectURL(new Blob([JSON.stringify(file, null, 1)], { type: "application/json" }));
  link.download = `review_decisions-${saved.replace(/\D/g, "").slice(0, 14)}.json`;
  link.click();
  unsaved = false;
  statusLine.textContent = `Saved ${link.download}. Put it beside the project file and run again.`;
}

if (cards.length) {
  statusLine.textContent = `0 of ${cards.length} decided`;
  document.getElementById("save").addEventListener("click", save);
  for (const card of cards) {
    card.querySelectorAll("button").forEach((button) => button.addEventListener("click", () => decide(card, button.dataset.action)));
    card.querySelector("input")?.addEventListener("input", (event) => {
      event.target.setCustomValidity("");
      // A fix that is being retyped no longer holds, until it is confirmed again.
      if (card.dataset.decision === "fix") { decide(card, ""); event.target.focus(); }
    });
  }
  document.addEventListener("keydown", (event) => {
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    const focused = document.activeElement.closest("[data-review]");
    const card = focused || cards[0];
    const step = (by) => (focused && cards[cards.indexOf(card) + by] || card).focus();
    const act = (action) => (focused ? decide(card, action) : card.focus());
    const keys = event.target.tagName === "INPUT"
      ? { Enter: () => decide(card, "fix"), Escape: () => card.focus() }
      : {
          ArrowRight: () => step(1), ArrowLeft: () => step(-1), s: save,
          k: () => act("keep"), f: () => act("fix"), d: () => act("drop"), u: () => act(""),
          e: () => { card.querySelector("input")?.focus(); card.querySelector("input")?.select(); },
        };
    if (keys[event.key]) { event.preventDefault(); keys[event.key](); }
  });
  window.addEventListener("beforeunload", (event) => { if (unsaved) event.preventDefault(); });
}
