// Draws a Page of views/layout.py. Its strings reach the document as text, never as markup.
"use strict";

const REFRESH_MS = 1500;
const PATIENCE_MS = 30000;
const CONFIG = {
  displayModeBar: false, responsive: true, typesetMath: false, showTips: false, doubleClick: false,
};
const AXES = ["xaxis", "yaxis"];
// On a touch screen, a drag must scroll the page rather than zoom a plot.
const DRAG = matchMedia("(pointer: coarse)").matches ? false : "zoom";

const byId = (id) => document.getElementById(id);
let page = JSON.parse(byId("data").textContent);
const live = page === null;
const address = new URLSearchParams(location.hash.slice(1)); // which outlasts a reload
const named = live ? 0 : page.runs.findIndex(({ name }) => name === address.get("run"));
const chosen = { run: named < 0 ? page.best : named, key: address.get("key") };
const zooms = new Map(); // by a plot's name, since its element is remade when a section comes
const undrawn = new Set(); // the plots that do not yet show their `figure`
let pressed = null; // the element under a held mouse button
let revision = 0;
const plotlyLoaded = new Promise((resume) => addEventListener("DOMContentLoaded", resume));

function element(tag, className = "", text = "") {
  return Object.assign(document.createElement(tag), { className, textContent: text });
}

// Whether a node has yet to show this value. Leaving it alone keeps selections and zooms.
function changes(node, value) {
  const before = node.shown;
  node.shown = JSON.stringify(value);
  return node.shown !== before;
}

// Gives a node one child for each item, and keeps those whose identity is as it was.
function reconcile(parent, items, identify, create, update) {
  const discard = (child) => {
    for (const plot of child.querySelectorAll(".plot")) {
      undrawn.delete(plot);
      window.Plotly?.purge(plot);
    }
    child.remove();
  };
  items.forEach((item, place) => {
    let child = parent.children[place];
    if (child?.identity !== identify(item)) {
      const stale = child;
      child = Object.assign(create(item), { identity: identify(item) });
      parent.insertBefore(child, stale ?? null);
      if (stale) discard(stale);
    }
    update(child, item);
  });
  [...parent.children].slice(items.length).forEach(discard);
}

function showSections(parent, sections, scope) {
  const create = (section) => {
    const node = element("section", section.size);
    node.append(element("h3", "", section.title), element("p", "note"), element("div", "panels"));
    return node;
  };
  // A section whose panels change in number is made again, since their widths change too.
  const identify = ({ title, size, panels }) => JSON.stringify([scope, title, size, panels.length]);
  reconcile(parent, sections, identify, create, (node, section) => {
    node.children[1].textContent = section.note;
    reconcile(node.lastChild, section.panels, (panel) => panel.title, createPanel, showPanel);
    for (const plot of node.querySelectorAll(".plot")) {
      plot.name = JSON.stringify([scope, section.title, plot.parentNode.identity]);
      plot.parentNode.querySelector(".reset").hidden = !zooms.get(plot.name);
    }
  });
}

function createPanel(panel) {
  const node = element("div", panel.is_alarming ? "panel alarming" : "panel");
  const body = element("div", panel.figure ? "plot" : "table");
  node.append(element("h4", "", panel.title), element("p", "note"), body);
  if (panel.figure) {
    const reset = element("button", "reset", "Zoom held. Click here or double-click to reset");
    node.prepend(Object.assign(reset, { hidden: true, onclick: () => holdZoom(body, null) }));
  }
  return node;
}

function showPanel(node, panel) {
  node.querySelector(".note").textContent = panel.note ?? "";
  if (panel.table) {
    const linked = panel.table.rows.map(([first]) => live || hasKey(first));
    if (changes(node, panel)) node.lastChild.replaceChildren(table(panel.table, linked));
  } else if (changes(node, panel)) {
    undrawn.add(Object.assign(node.lastChild, { figure: panel.figure }));
  }
}

function table({ columns, rows, bars }, linked) {
  const isLong = columns.length > 3 || ["code", "command"].includes(columns.at(-1).kind);
  const node = element("table", isLong ? "many" : "");
  node.createTHead().insertRow().append(...columns.map((c) => element("th", c.kind, c.title)));
  const body = node.createTBody();
  rows.forEach((row, place) => {
    const cells = row.map((text, column) => element("td", columns[column].kind, text));
    cells.forEach((cell, column) => (cell.dataset.title = columns[column].title));
    if (columns[0].kind === "key" && linked[place]) cells[0].replaceChildren(keyButton(row[0]));
    if (bars.length) {
      cells[0].classList.add("bar");
      cells[0].style.setProperty("--share", `${(100 * bars[place]) / Math.max(...bars) || 0}%`);
    }
    body.insertRow().append(...cells);
  });
  return node;
}

function hasKey(key) {
  return page.runs[chosen.run].keys.includes(key);
}

function keyButton(key) {
  const button = element("button", "", key);
  button.onclick = () => {
    chooseKey(key);
    byId("model-heading").scrollIntoView({ behavior: "smooth" });
  };
  return button;
}

function showTiles(tiles) {
  if (!changes(byId("tiles"), tiles)) return;
  const nodes = tiles.map(({ label, value, note }) => {
    const node = element("div", "tile");
    node.append(element("p", "note", label), element("b", "", value), element("p", "note", note));
    return node;
  });
  byId("tiles").replaceChildren(...nodes);
}

function showChoices(select, names, place) {
  if (select.matches(":focus") && select.names?.[select.selectedIndex] === names[place]) return;
  if (changes(select, names)) select.replaceChildren(...names.map((name) => new Option(name)));
  Object.assign(select, { names, selectedIndex: place });
}

function showNotice(text) {
  Object.assign(byId("notice"), { textContent: text, hidden: !text });
}

function show() {
  const run = page.runs[chosen.run];
  const model = run.models.find(({ key }) => key === chosen.key) ?? run.models[0];
  document.title = `${page.title} · streamreg`;
  byId("title").textContent = page.title;
  byId("about").textContent = page.runs.length > 1 ? "" : run.about;
  byId("run-choice").hidden = page.runs.length === 1;
  byId("model-heading").hidden = !model;
  byId("key-choice").hidden = !run.keys.length;
  byId("any-key").hidden = !(live && run.keys.length);
  showChoices(byId("run"), page.runs.map(({ name }) => name), chosen.run);
  showChoices(byId("key"), run.keys, run.keys.indexOf(model?.key));
  showNotice(run.notice);
  showTiles(run.tiles);
  showSections(byId("comparison"), page.comparison, null);
  showSections(byId("sections"), run.sections, chosen.run);
  showSections(byId("model"), model?.sections ?? [], [chosen.run, model?.key]);
  drawPlots();
}

function inSight(node) {
  const { top, bottom } = node.getBoundingClientRect();
  return bottom > 0 && top < innerHeight;
}

async function draw(plot) {
  const isNew = !plot.data;
  const { data, layout } = structuredClone(plot.figure); // Plotly writes into what it is given
  // Plotly drops a user's range once the figure's own has changed, so the page holds the zoom.
  for (const axis of AXES) {
    const held = structuredClone(zooms.get(plot.name)?.[axis]);
    Object.assign(layout[axis], held, { uirevision: ++revision });
  }
  await Plotly.react(plot, data, { ...layout, dragmode: DRAG, uirevision: "kept" }, CONFIG);
  if (!isNew) return;
  const both = (setting) => Object.fromEntries(AXES.map((axis) => [axis, setting(axis)]));
  plot.on("plotly_relayout", (changed) => {
    if (!Object.keys(changed).some((name) => name.includes(".range["))) return;
    holdZoom(plot, both((axis) => ({ range: [...plot.layout[axis].range], autorange: false })));
  });
  plot.on("plotly_doubleclick", () => {
    holdZoom(plot, zooms.get(plot.name) ? null : both(() => ({ autorange: true })));
  });
}

function holdZoom(plot, zoom) {
  zooms.set(plot.name, zoom);
  plot.parentNode.querySelector(".reset").hidden = !zoom;
  undrawn.add(plot);
  setTimeout(drawPlots); // once Plotly has finished with the event
}

// One plot at a time, from the top, so that the first screen appears at once.
async function drawPlots() {
  if (document.body.ariaBusy === "true") return;
  document.body.ariaBusy = "true";
  try {
    await plotlyLoaded;
    for (const plot of undrawn) {
      if (plot.data && !inSight(plot)) continue; // it is redrawn when it is scrolled to
      if (plot.contains(pressed)) continue; // a redraw would end the drag
      undrawn.delete(plot);
      await draw(plot);
      await new Promise((resume) => setTimeout(resume));
    }
  } finally {
    document.body.ariaBusy = "false";
  }
}

function remember() {
  if (!live) address.set("run", page.runs[chosen.run].name);
  if (chosen.key === null) address.delete("key");
  else address.set("key", chosen.key);
  if (location.protocol !== "about:") history.replaceState(null, "", `#${address}`); // a notebook
}

function chooseKey(key) {
  chosen.key = key;
  remember();
  if (live) refresh();
  else show();
}

async function refresh() {
  const asked = chosen.key;
  try {
    const query = new URLSearchParams(asked === null ? {} : { key: asked });
    const response = await fetch(`view?${query}`, { signal: AbortSignal.timeout(PATIENCE_MS) });
    const fresh = await response.json();
    if (asked !== chosen.key) return;
    page = fresh;
  } catch {
    showNotice("The dashboard's server does not answer. Trying again.");
    return;
  }
  chosen.key ??= page.runs[0].models[0]?.key || null; // stay with it, though another gets busier
  show();
}

async function follow() {
  if (!document.hidden) await refresh();
  setTimeout(follow, REFRESH_MS);
}

byId("run").onchange = ({ target }) => {
  chosen.run = target.selectedIndex;
  remember();
  show();
};
byId("key").onchange = ({ target }) => chooseKey(target.names[target.selectedIndex]);
byId("any-key").onchange = ({ target }) => chooseKey(target.value || null);
byId("any-key").onkeydown = (event) => event.key === "Enter" && event.target.onchange(event);
addEventListener("scroll", drawPlots);
addEventListener("pointerdown", ({ target }) => (pressed = target), true);
for (const release of ["pointerup", "pointercancel"]) {
  addEventListener(release, () => {
    pressed = null;
    setTimeout(drawPlots);
  }, true);
}
if (live) follow();
else show();
