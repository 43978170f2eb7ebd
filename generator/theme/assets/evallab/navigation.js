// Takes the reader to a step, to the next trial of a list, or to what was searched for.
(() => {
  const LIST_KEY = "evallab-list";
  const SHORTEST_ID = 4;
  const MOST_TRIALS_FOUND = 10;
  const root = new URL("../../", document.currentScript.src);
  const element = (tag, properties) => Object.assign(document.createElement(tag), properties);
  const pageOf = (address) => address.pathname.replace(/index\.html$/, "");

  // With no server, a folder's address shows a list of its files.
  function nameIndexFiles() {
    for (const link of document.querySelectorAll("a[href]")) {
      if (link.protocol === "file:" && link.pathname.endsWith("/")) link.pathname += "index.html";
    }
  }

  function addExpandAll(steps) {
    const folds = steps.querySelectorAll("details");
    if (!folds.length) return;
    const button = element("button", { type: "button", textContent: "Expand all" });
    let open = false;
    button.addEventListener("click", () => {
      open = !open;
      for (const fold of folds) fold.open = open;
      button.textContent = open ? "Collapse all" : "Expand all";
    });
    const bar = element("div", { className: "filter" });
    bar.append(button);
    steps.before(bar);
  }

  function showLinkedStep() {
    document.querySelector(".lab .missing-step")?.remove();
    const number = Number(location.hash.match(/^#step-(\d+)$/)?.[1]);
    if (!number) return;
    const step = document.getElementById(`step-${number}`);
    if (step) {
      for (const fold of step.querySelectorAll("details")) fold.open = true;
      step.scrollIntoView();
      return;
    }
    const gaps = [...document.querySelectorAll(".steps [data-before]")];
    const gap = gaps.find(({ dataset }) => dataset.before > number);
    const heading = document.getElementById("transcript");
    const note = element("p", { className: "notice info missing-step" });
    if (gap) {
      // The line under the heading says where the whole transcript is.
      const stored = heading.nextElementSibling.cloneNode(true).childNodes;
      note.append(`Step ${number} is among those left out here. The transcript has `, ...stored);
      gap.append(note);
    } else {
      note.append(`This page has no step ${number}.`);
      heading?.after(note);
    }
    note.scrollIntoView({ block: "center" });
  }

  // A browser may refuse storage. Then a trial keeps the neighbours that its page names.
  function storedList(list) {
    try {
      if (list === undefined) return JSON.parse(sessionStorage.getItem(LIST_KEY));
      sessionStorage.setItem(LIST_KEY, JSON.stringify(list));
    } catch {}
  }

  function rememberList({ target }) {
    const link = target.closest("a[href]");
    const isTrial = ({ href }) => href.startsWith(`${root}trials/`);
    if (!link || !isTrial(link) || pageOf(link) === pageOf(location)) return;
    if (link.closest(".neighbours")) return;
    const shown = link.closest(".sortable tbody")?.querySelectorAll("tr:not([hidden]) a[href]") ?? [];
    const trials = new Map();
    for (const other of [...shown].filter(isTrial)) {
      // Links that read alike, as a behaviour's do, lead to the same kind of place in each trial.
      const isAlike = other.textContent === link.textContent;
      if (isAlike || !trials.has(pageOf(other))) trials.set(pageOf(other), other.href);
    }
    storedList(trials.size ? { address: location.href, trials: [...trials.values()] } : null);
  }

  function followList(neighbours) {
    const { address, trials = [] } = storedList() ?? {};
    const at = trials.findIndex((trial) => pageOf(new URL(trial)) === pageOf(location));
    if (at < 0) return;
    const [previous, list, next] = neighbours.querySelectorAll("a");
    Object.assign(list, { href: address, textContent: `${at + 1} of ${trials.length} in your list` });
    for (const [link, trial] of [[previous, trials[at - 1]], [next, trials[at + 1]]]) {
      if (trial) link.href = trial;
      else link.removeAttribute("href");
    }
  }

  // The theme's search reads the dashes of `--rehearse` and the ^ of `pass^k` as operators, and
  // fails. So it is given `rehearse` and `"pass k"`, while the box shows what was typed.
  function readWithoutOperators(input) {
    const { get, set } = Object.getOwnPropertyDescriptor(HTMLInputElement.prototype, "value");
    const plain = (text) => text
      .replace(/(^|\s)-+/g, "$1")
      .replace(/([^\s^"]+)\^([^\s^"]+)/g, '"$1 $2"')
      .replace(/[\^~]/g, " ");
    Object.defineProperty(input, "value", { get: () => plain(get.call(input)), set });
  }

  function trialsWith(part) {
    const { actors, tasks = {} } = window.evallabTrials ?? {};
    return Object.entries(tasks).flatMap(([task, trials]) => Object.keys(trials)
      .filter((id) => id.toLowerCase().includes(part))
      .map((id) => ({ task, id, actor: actors[trials[id]] })));
  }

  function trialResult({ task, id, actor }) {
    const article = element("article", { className: "md-search-result__article md-typeset" });
    article.append(element("h1", { textContent: `${actor} on ${task}` }), `Trial ${id}`);
    const href = `${root}trials/${task}/${id}/`;
    const link = element("a", { className: "md-search-result__link", href });
    link.append(article);
    return link;
  }

  function addTrialSearch(input) {
    const results = element("div", { className: "lab-trials" });
    // The theme writes to the first and the last child, and its arrow keys reach any link between.
    document.querySelector(".md-search-result__meta").after(results);
    const index = element("script", { src: `${root}search/trials.js`, onload: show });

    function show() {
      // A pasted path, such as runs/TASK/ID/, ends with the id.
      const part = input.value.toLowerCase().split(/[\s/]/).findLast(Boolean) ?? "";
      const isLongEnough = part.length >= SHORTEST_ID;
      if (isLongEnough && !index.isConnected) document.head.append(index);
      const found = isLongEnough ? trialsWith(part) : [];
      const shown = found.slice(0, MOST_TRIALS_FOUND).map(trialResult);
      const rest = found.length > shown.length ? `, of which these are the first ${shown.length}` : "";
      const textContent = `${found.length} matching trial${found.length > 1 ? "s" : ""}${rest}`;
      const count = element("div", { className: "md-search-result__meta", textContent });
      results.replaceChildren(...(found.length ? [count, ...shown] : []));
    }

    input.addEventListener("input", show);
    input.addEventListener("focus", show);
    input.form.addEventListener("reset", () => results.replaceChildren());
    input.addEventListener("keydown", (event) => {
      if (event.key !== "Enter" || !results.hasChildNodes()) return;
      event.preventDefault();
      event.stopPropagation();
      results.querySelector("a").click();
    });
  }

  if (location.protocol === "file:") nameIndexFiles();
  document.querySelectorAll(".lab .steps").forEach(addExpandAll);
  showLinkedStep();
  addEventListener("hashchange", showLinkedStep);
  addEventListener("click", rememberList);
  document.querySelectorAll(".lab .neighbours").forEach(followList);
  for (const input of document.querySelectorAll(".md-search__input")) {
    readWithoutOperators(input);
    addTrialSearch(input);
  }
})();
