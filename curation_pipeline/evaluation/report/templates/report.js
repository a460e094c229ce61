// The review within the report. It has no server, so decisions wait in the browser's storage until the user saves them
// as a file. The braces keep these names out of the global scope.
{
  const readJson = (id) => JSON.parse(document.getElementById(id).textContent);
  const items = readJson("items");
  const pictureUris = readJson("pictures");
  const { project, format } = document.body.dataset;
  const storageKey = `curation review of ${project}`;
  const status = document.getElementById("status");

  // The decisions by sample id, and whether any was made since the last file was saved.
  let stored = { decisions: {}, unsaved: false };
  let hasStorage = true;  // a browser may refuse it to a local file

  function readStorage() {
    try {
      stored = JSON.parse(localStorage.getItem(storageKey)) ?? stored;
    } catch {
      hasStorage = false;
    }
  }

  function writeStorage() {
    try {
      localStorage.setItem(storageKey, JSON.stringify(stored));
    } catch {
      hasStorage = false;
    }
  }

  // Stores a decision on an item, and returns its time.
  // An undo is stored too, so that the next file withdraws what an earlier one said.
  function recordDecision({ sample_id, source, row, rater, image_ids, was }, decision) {
    const saved = new Date().toISOString();
    if (hasStorage) readStorage();  // another tab may have added some
    stored.decisions[sample_id] = { sample_id, source, row, rater, image_ids, was, ...decision, saved };
    stored.unsaved = true;
    writeStorage();
    return saved;
  }

  // Returns the decision on an item from an earlier visit, unless it was undone or the label has changed since.
  function earlierDecision(item) {
    const decision = stored.decisions[item.sample_id];
    const stillHolds = decision && decision.action !== "undo" && decision.was === item.was;
    return stillHolds ? decision : null;
  }

  function showProgress() {
    const reminder = stored.unsaved ? ", not yet saved to a file" : "";
    status.textContent = `${reviewer.decided.length} of ${items.length} decided${reminder}`;
  }

  function downloadDecisions() {
    if (reviewer.warnOfUnconfirmedFix()) {
      status.textContent = "Not saved: a fix is not confirmed.";
      return;
    }
    const decisions = Object.values(stored.decisions);
    if (!decisions.length) {
      status.textContent = "Nothing is decided yet.";
      return;
    }
    const saved = new Date().toISOString();
    const json = JSON.stringify({ format_version: Number(format), project, saved, decisions }, null, 1);
    const fileName = `review_decisions-${saved.replace(/\D/g, "")}.json`;
    const href = URL.createObjectURL(new Blob([json], { type: "application/json" }));
    el("a", { download: fileName, href }).click();
    stored.unsaved = false;
    writeStorage();
    status.textContent = `Saved ${fileName}. Put it beside the project file and run again.`;
  }

  readStorage();
  for (const item of items) {
    item.decision = earlierDecision(item);
    for (const picture of item.pictures) picture.src = pictureUris[picture.src];
  }
  const reviewer = new Reviewer(document.getElementById("reviewer"), recordDecision, { onChange: showProgress });
  reviewer.load(items);
  showProgress();

  document.getElementById("save").addEventListener("click", downloadDecisions);
  onKeys(() => isOnScreen(document.querySelector(".reviewing")) && { s: downloadDecisions });
  window.addEventListener("beforeunload", (event) => {
    if (stored.unsaved && !hasStorage) event.preventDefault();
  });
}
