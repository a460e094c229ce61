"use strict";
// What the report and the app share. Users' text only ever enters a page as a text node or an attribute.

function el(tag, attributes = {}, ...children) {
  const node = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) node.addEventListener(name.slice(2), value);
    else if (value != null) node.setAttribute(name, value);
  }
  return fill(node, ...children);
}

function fill(node, ...children) {
  node.replaceChildren(...children.flat(Infinity).filter((child) => child != null && child !== false && child !== ""));
  return node;
}

// A double click is one answer: its second half would land on the next card.
function button(text, key, act, attributes = {}) {
  const onclick = (event) => { if (event.detail < 2) act(); };
  return el("button", { type: "button", onclick, ...attributes }, text, key && [" ", el("kbd", {}, key)]);
}

function facts(values) {
  const known = Object.entries(values).filter(([, value]) => value != null && value !== "");
  return el("dl", {}, known.map(([name, value]) => [el("dt", {}, name), el("dd", {}, String(value))]));
}

function stage(figures) {
  const node = el("div", { class: "stage" }, figures), count = figures.length;
  const across = count <= 3 ? count : Math.ceil(count / 2 > 5 ? 5 : count / 2), narrow = count <= 2 ? 1 : 2;
  const layout = { across, down: Math.ceil(count / across), "across-narrow": narrow, "down-narrow": Math.ceil(count / narrow) };
  for (const [name, value] of Object.entries(layout)) node.style.setProperty(`--${name}`, value);
  return node;
}

function isOnScreen(node) {
  const box = node?.getBoundingClientRect();
  return Boolean(box?.height) && Math.min(box.bottom, innerHeight) - Math.max(box.top, 0) > Math.min(box.height, innerHeight) / 2;
}

// `keys` gives the actions by key, or nothing where none apply. A held key acts once, and typing is left alone.
function onKeys(keys) {
  document.addEventListener("keydown", (event) => {
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    if (event.repeat && event.target.matches("button") && ["Enter", " "].includes(event.key)) event.preventDefault();
    if (event.target.matches("input, select, textarea") || (event.key === "Enter" && event.target.matches("button, a, summary"))) return;
    const act = keys()?.[event.key.length === 1 ? event.key.toLowerCase() : event.key];
    if (!act) return;
    event.preventDefault();
    if (!event.repeat) act();
  });
}
