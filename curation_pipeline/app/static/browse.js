// The grid, with its search, sort and filters.
import { $, app, ask, counted, draw, latestOnly, onState, options } from "./state.js";
import { showCut } from "./cut.js";
import { tile } from "./tiles.js";
import { openViewer } from "./viewer.js";

const PAGE = 120, askImages = latestOnly();
const TESTS = {
  number: ["at least", "at most", "is", "is not", "is empty", "is not empty"],
  text: ["is", "is not", "contains", "is empty", "is not empty"],
};
const query = { sort: null, descending: true, filters: [], name: "", words: "", like: null, top: 100 };
let shown = { tiles: [], total: 0 }, nodes = new Map(), issues = [], loading = false, seen = null;

const isIssue = ({ column, test }) => column === "issues" && test === "is";
const sortColumn = () => query.sort ?? (query.filters.some((own) => isIssue(own) && own.value === "near_duplicate") ? "cluster"
  : app.state.columns.includes("score") ? "score" : "path");
const descending = () => (query.sort ? query.descending : sortColumn() === "score");
const sent = () => ({ ...query, sort: sortColumn(), descending: descending() });

// With `more`, the next page. Should the order have changed meanwhile, all that is shown is loaded anew.
async function load({ more = false, count = PAGE } = {}) {
  loading = true;
  drawControls();
  try {
    const page = await askImages("images", { ...sent(), offset: more ? shown.tiles.length : 0, limit: count });
    if (!page) return;
    if (more && page.version !== shown.version) return await load({ count: shown.tiles.length + PAGE });
    shown = { ...page, tiles: more ? [...shown.tiles, ...page.tiles] : page.tiles };
    drawGrid();
    if (!more && !$("cut").hidden) showCut(sent(), search);
  } catch (error) {
    shown = { tiles: [], total: 0 };
    fill($("grid"));
    fill($("found"), el("span", { class: "problem" }, error.message));
  }
  loading = false;
  loadMoreIfNear();
}

function loadMoreIfNear() {
  const isNear = $("grid-end").getBoundingClientRect().top < 2 * innerHeight;
  if (!loading && !$("browse").hidden && isNear && shown.tiles.length < shown.total) load({ more: true });
}

function search(changes) {
  Object.assign(query, changes);
  if ("like" in changes && changes.like) $("search").value = query.name = query.words = "";
  scrollTo(0, 0);
  load();
}

function drawGrid() {
  const earlier = nodes;
  nodes = new Map();
  const wanted = shown.tiles.map((own, place) => {
    const key = JSON.stringify([own, nodes.has(JSON.stringify([own, 0])) ? place : 0]);
    const open = () => openViewer(shown.tiles.map(({ id }) => id), [...$("grid").children].indexOf(node), search);
    const node = earlier.get(key) ?? tile(own, open);
    return nodes.set(key, node) && node;
  });
  const kept = [...$("grid").children];
  if (kept.every((node, place) => node === wanted[place])) $("grid").append(...wanted.slice(kept.length));
  else fill($("grid"), wanted);
  $("found").textContent = summary(app.state);
}

function summary({ files, rejected, all_listed, scored_by, in_stars, embedded, images }) {
  if (!files) return "No picture is listed yet.";
  return [
    shown.total === files ? `${counted(files, "file")}.` : `${shown.total.toLocaleString("en")} of ${counted(files, "file")}.`,
    !all_listed && "The folder is still being read, so there may be more.",
    rejected > 0 && `${counted(rejected, "file")} cannot be read; the report lists them.`,
    (query.words || query.like) && "The most alike come first.",
    scored_by ? `The score is from ${scored_by}${in_stars ? ", in stars" : ""}.` : "There is no score yet: it starts under Label, with a few answers that differ.",
    embedded < images && (scored_by || query.words || query.like) && `Only ${embedded.toLocaleString("en")} of ${counted(images, "image")} are embedded so far.`,
  ].filter(Boolean).join(" ");
}

function drawControls() {
  const { columns, reads_text } = app.state, bySearch = Boolean(query.words || query.like);
  options($("sort"), columns, sortColumn());
  $("sort-field").hidden = $("direction").hidden = bySearch;
  $("top-field").hidden = !bySearch;
  $("direction").textContent = descending() ? "High to low" : "Low to high";
  $("search-by").options[1].disabled = !reads_text;
  const remove = (own) => search({ filters: query.filters.filter((other) => other !== own) });
  const offered = issues.filter(([name]) => !query.filters.some((own) => own.column === "issues" && own.value === name));
  const byIssue = (test, value) => ({ filters: [...query.filters.filter((own) => !isIssue(own)), { column: "issues", test, value }] });
  draw($("chips"), [query.filters, query.like, offered], () => [
    query.like && button("Like one image ✕", null, () => search({ like: null }), { "aria-pressed": true }),
    query.filters.map((own) => button(`${own.column} ${own.test} ${own.value} ✕`, null, () => remove(own), { "aria-pressed": true })),
    query.filters.filter(isIssue).map(({ value }) => button(`Hide ${value} instead`, null, () => search(byIssue("is not", value)))),
    offered.length > 0 && el("span", { class: "quiet" }, "Issues:"),
    offered.map(([name, count]) => button(`${name} ${count.toLocaleString("en")}`, null, () => search(byIssue("is", name)), { "data-issue": name })),
  ]);
}

function filterForm() {
  const column = el("select", { "aria-label": "Column" }), test = el("select", { "aria-label": "Test" }), offers = el("datalist", { id: "offers" });
  const value = el("input", { list: "offers", "aria-label": "Value", onkeydown: ({ key }) => key === "Enter" && add() });
  async function describe() {
    const { kind, values } = await ask("column", { column: column.value }), tests = TESTS[kind] ?? TESTS.text;
    options(test, tests, tests[0]);
    fill(offers, values.map(([name]) => el("option", { value: name })));
    value.hidden = false;
  }
  function add() {
    if (!value.hidden && !value.value) return value.focus();
    $("filter-form").hidden = true;
    search({ filters: [...query.filters, { column: column.value, test: test.value, value: value.hidden ? "" : value.value }] });
  }
  options(column, app.state.columns, app.state.columns[0]);
  column.addEventListener("change", describe);
  test.addEventListener("change", () => { value.hidden = test.value.endsWith("empty"); });
  describe();
  return [column, test, value, offers, button("Add", null, add, { class: "main" })];
}

let typing;
function searchTyped() {
  clearTimeout(typing);
  typing = setTimeout(() => search({ name: "", words: "", like: null, [$("search-by").value]: $("search").value.trim() }), 250);
}

$("search").addEventListener("input", searchTyped);
$("top").addEventListener("change", () => search({ top: $("top").value = Math.max(parseInt($("top").value) || 100, 1) }));
$("search-by").addEventListener("change", searchTyped);
$("sort").addEventListener("change", () => search({ sort: $("sort").value, descending: $("sort").value !== "path" }));
$("direction").addEventListener("click", () => search({ sort: sortColumn(), descending: !descending() }));
$("add-filter").addEventListener("click", () => { $("filter-form").hidden = !$("filter-form").hidden; fill($("filter-form"), filterForm()); });
$("show-cut").addEventListener("click", () => {
  $("show-cut").setAttribute("aria-pressed", !($("cut").hidden = !$("cut").hidden));
  if (!$("cut").hidden) showCut(sent(), search);
});
window.addEventListener("scroll", loadMoreIfNear, { passive: true });

onState(async (state) => {
  const now = `${app.aspect} ${state.version}`;
  if ($("browse").hidden || $("viewer").open || now === seen) return;
  seen = now;
  if (!state.columns.includes(query.sort)) query.sort = null;
  query.filters = query.filters.filter((own) => state.columns.includes(own.column));
  load({ count: Math.max(shown.tiles.length, PAGE) });
  issues = state.columns.includes("issues") ? (await ask("column", { column: "issues" })).values : [];
  drawControls();
});
