// Sorts and filters tables, and keeps the choice in the address. Without it every row is there.
(() => {
  const FEWEST_ROWS_TO_FILTER = 8;
  const collator = new Intl.Collator("en", { numeric: true });
  const element = (tag, properties) => Object.assign(document.createElement(tag), properties);
  const query = new URLSearchParams(location.search);
  // A long list is split over pages, and the choice holds on all of them.
  const otherPages = document.querySelectorAll(".lab .pages a");

  function remember(name, values) {
    query.delete(name);
    for (const value of values.filter(Boolean)) query.append(name, value);
    const address = new URL(location);
    address.search = String(query).replaceAll("%3A", ":");
    history.replaceState(null, "", address);
    for (const link of otherPages) link.search = address.search;
  }

  function sortKey(cell) {
    const data = cell.querySelector("data");
    if (!data) return cell.textContent;
    return data.value === "" ? null : Number(data.value);
  }

  function compare(a, b, direction) {
    if (a === null || b === null) return (a === null) - (b === null);
    return direction * (typeof a === "number" ? a - b : collator.compare(a, b));
  }

  function addSorting(table, parameter) {
    const headers = [...table.tHead.rows[0].cells];
    const rows = [...table.tBodies[0].rows];
    headers.forEach((header, column) => {
      const name = header.textContent;
      const sort = (direction) => {
        headers.forEach((other) => other.removeAttribute("aria-sort"));
        header.setAttribute("aria-sort", direction > 0 ? "ascending" : "descending");
        // From the page's own order, so that ties fall the same way after a reload.
        const keyed = rows.map((row) => [sortKey(row.cells[column]), row]);
        keyed.sort(([a], [b]) => compare(a, b, direction));
        table.tBodies[0].replaceChildren(...keyed.map(([, row]) => row));
      };
      const button = element("button", { type: "button" });
      if (header.querySelector("a")) button.setAttribute("aria-label", `Sort by ${name}`);
      else button.append(...header.childNodes);
      header.append(button);
      button.addEventListener("click", () => {
        const descending = header.getAttribute("aria-sort") === "ascending";
        sort(descending ? -1 : 1);
        remember(parameter, [descending ? `-${name}` : name]);
      });
      if (query.get(parameter) === name) sort(1);
      if (query.get(parameter) === `-${name}`) sort(-1);
    });
  }

  function countFacets(rows) {
    const counts = new Map();
    for (const facet of rows.flatMap(({ facets }) => [...facets])) {
      counts.set(facet, (counts.get(facet) ?? 0) + 1);
    }
    return counts;
  }

  // A facet such as "failed" gets a button, and those such as "label:…" share a menu.
  // Each control is returned with a function that shows the rows it would leave.
  function facetControls(facets, chosen, change) {
    const kindOf = (facet) => facet.slice(0, facet.indexOf(":") + 1);
    const buttons = facets.filter((facet) => !kindOf(facet)).map((facet) => {
      const button = element("button", { type: "button", className: "facet" });
      button.addEventListener("click", () => change(chosen.delete(facet) || chosen.add(facet)));
      return [button, (counts) => {
        button.textContent = `${facet} (${counts.get(facet) ?? 0})`;
        button.setAttribute("aria-pressed", chosen.has(facet));
        button.disabled = !counts.has(facet) && !chosen.has(facet);
      }];
    });
    const menus = [...new Set(facets.map(kindOf))].filter(Boolean).map((kind) => {
      const own = facets.filter((facet) => kindOf(facet) === kind);
      const menu = element("select");
      menu.setAttribute("aria-label", kind.slice(0, -1));
      const options = own.map((facet) => new Option(`${kind} ${facet.slice(kind.length)}`, facet));
      menu.append(new Option(`${kind} any`, ""), ...options);
      menu.addEventListener("change", () => {
        for (const facet of own) chosen.delete(facet);
        change(menu.value && chosen.add(menu.value));
      });
      return [menu, () => (menu.value = own.find((facet) => chosen.has(facet)) ?? "")];
    });
    return [...buttons, ...menus];
  }

  // A figure links to its trials with `?only=`, which names facets that a row must have.
  function addFilter(table, parameter) {
    const rows = [...table.tBodies[0].rows].map((row) => ({
      row,
      text: [...row.cells].map((cell) => cell.textContent).join(" ").toLowerCase(),
      facets: new Set(row.dataset.facets?.split(" ").filter(Boolean)),
    }));
    const hasFacets = table.querySelector("[data-facets]");
    const chosen = new Set(hasFacets ? query.getAll("only") : []);
    const typed = query.get(parameter) ?? "";
    if (rows.length < FEWEST_ROWS_TO_FILTER && !chosen.size && !typed) return;

    const input = element("input", { type: "search", placeholder: "Filter", value: typed });
    input.setAttribute("aria-label", `Filter: ${table.parentNode.getAttribute("aria-label")}`);
    const count = element("output");
    const reset = element("button", { type: "button", textContent: "Show all" });
    const telling = [...countFacets(rows)].filter(([, number]) => number < rows.length);
    const facets = telling.map(([facet]) => facet).sort(collator.compare);
    const controls = facetControls(facets, chosen, change);

    function apply() {
      const words = input.value.toLowerCase().split(/\s+/);
      const only = [...chosen];
      for (const { row, text, facets } of rows) {
        row.hidden = !words.every((w) => text.includes(w)) || !only.every((f) => facets.has(f));
      }
      const shown = rows.filter(({ row }) => !row.hidden);
      const counts = countFacets(shown);
      for (const [, draw] of controls) draw(counts);
      const names = only.length ? ` (${only.join(", ")})` : "";
      count.textContent = `${shown.length} of ${rows.length} rows${names}`;
      reset.hidden = !only.length && !input.value;
    }

    function change() {
      apply();
      if (hasFacets) remember("only", [...chosen]);
      remember(parameter, [input.value]);
    }

    input.addEventListener("input", change);
    reset.addEventListener("click", () => {
      chosen.clear();
      input.value = "";
      change();
      input.focus();
    });
    const bar = element("div", { className: "filter" });
    bar.append(input, ...controls.map(([control]) => control), count, reset);
    table.parentNode.before(bar);
    apply();
  }

  // In the address, a table goes by the heading above it, as in `sort-trials=Time`.
  let [section, place] = ["", 0];
  for (const part of document.querySelectorAll(".lab :is(h2[id], table.sortable, table.grid)")) {
    if (part.id) {
      [section, place] = [`-${part.id}`, 0];
      continue;
    }
    const name = ++place > 1 ? `${section}-${place}` : section;
    addSorting(part, `sort${name}`);
    addFilter(part, `filter${name}`);
  }
  for (const link of otherPages) link.search = location.search;
  // The theme puts wide tables and code in boxes that scroll, which a keyboard must reach.
  addEventListener("load", () => {
    const boxes = document.querySelectorAll(".md-typeset__scrollwrap, .md-typeset pre > code");
    for (const box of boxes) box.tabIndex = 0;
  });
})();
