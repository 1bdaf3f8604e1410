// The list of stages, the row of panes, the selection that they share, and the keys.

DATA.stages.forEach((stage, index) => Object.assign(stage, { index, seconds: TIMES[index] }));

const byId = (id) => document.getElementById(id);
const isQuiet = (stage) => stage.hunks?.length === 0;
const totalSeconds = (stages) => stages.reduce((sum, stage) => sum + stage.seconds, 0);

function columns(node, name, ops, time) {
  const cells = { name, count: "", ops, time };
  node.append(...Object.entries(cells).map(([className, text]) => element("span", className, text)));
  return node;
}

function milliseconds(seconds) {
  return seconds ? (1000 * seconds).toFixed(seconds < 0.1 ? 1 : 0) : "";
}

class Page {
  constructor() {
    this.selection = null;
    this.glows = [];
    this.panes = [];
    this.buttons = [];
    this.listStages();
    this.listen();
    new Address(this);
  }

  firstPanes() {
    const made = DATA.stages.filter((stage) => !stage.isSource);
    return [
      { stage: DATA.stages[0], flags: ["source"] },
      { stage: made.find((stage) => stage.hunks?.length) ?? made[0], flags: ["browsing"] },
      { stage: made.at(-1), flags: [] },
    ];
  }

  // Replaces the panes. None is filled until all are there, since their sizes decide what is in view.
  arrange(wanted) {
    this.panes = wanted.map(({ stage, flags }) => {
      const pane = new Pane(stage, this);
      pane.node.classList.toggle("wide", flags.includes("wide"));
      return Object.assign(pane, { wantsDiff: !flags.includes("plain"), wantsRemarks: !flags.includes("quiet"), rows: [] });
    });
    const panes = [...this.panes];
    const flagged = (flag) => panes[wanted.findIndex(({ flags }) => flags.includes(flag))];
    this.source = flagged("source");
    // The pane that the list and the keys [ and ] fill.
    this.browser = flagged("browsing");
    byId("panes").replaceChildren(...panes.map((pane) => pane.node));
    this.update();
    wanted.forEach(({ stage, position }, at) => {
      const pane = panes[at];
      pane.show(stage);
      if (!position) return;
      const [top, left, cursor] = position;
      pane.scroller.scrollTo(left, top);
      pane.cursor = cursor in pane.rows ? cursor : -1;
      pane.refresh();
    });
    const active = flagged("active") ?? this.browser;
    active.scroller.focus();
    this.activate(active);
    const button = this.buttons[this.browser.stage.index];
    button.closest("details")?.setAttribute("open", "");
    button.scrollIntoView({ block: "nearest" });
  }

  listStages() {
    const list = byId("stages");
    const slowest = Math.max(...TIMES);
    let fold = null;
    for (const stage of DATA.stages) {
      if (stage.group !== DATA.stages[stage.index - 1]?.group) {
        list.append(columns(element("div", "heading"), stage.group, ...(stage.ops === undefined ? ["", ""] : ["ops", "ms"])));
      }
      const button = columns(element("button", "stage"), stage.name, stage.ops?.toLocaleString("en"), milliseconds(stage.seconds));
      button.title = stage.title;
      button.lastChild.style.setProperty("--share", `${10 * Math.round((10 * stage.seconds) / slowest)}%`);
      button.addEventListener("click", (event) => (event.shiftKey ? this.pin(stage) : this.browse(stage)));
      this.buttons.push(button);
      fold = isQuiet(stage) ? (fold ?? list.appendChild(this.foldFrom(stage))) : null;
      (fold ?? list).append(button);
    }
    list.append(columns(element("div", "heading"), "total", "", milliseconds(totalSeconds(DATA.stages))));
  }

  foldFrom(first) {
    const rest = DATA.stages.slice(first.index);
    const run = rest.slice(0, rest.findIndex((stage) => !isQuiet(stage)));
    const fold = element("details", "");
    const summary = columns(element("summary", ""), `${run.length} with no change`, "", milliseconds(totalSeconds(run)));
    summary.title = run.map((stage) => stage.name).join(", ");
    fold.append(summary);
    return fold;
  }

  open(stage) {
    const pane = new Pane(stage, this);
    this.panes.push(pane);
    byId("panes").append(pane.node);
    pane.show(stage);
    return pane;
  }

  browse(stage) {
    const pane = stage.isSource && this.source ? this.source : this.browser;
    pane.show(stage);
    this.update();
    this.activate(pane);
    this.buttons[stage.index].scrollIntoView({ block: "nearest" });
  }

  browseBy(by) {
    let stage = this.browser.stage;
    do stage = DATA.stages[stage.index + by];
    while (stage && isQuiet(stage));
    if (stage && !stage.isSource) this.browse(stage);
    this.browser.scroller.focus();
  }

  pin(stage) {
    if (this.panes.some((pane) => pane !== this.browser && pane.stage === stage)) return;
    const pane = this.open(stage);
    this.update();
    pane.node.scrollIntoView({ inline: "nearest" });
  }

  close(pane) {
    if (pane === this.browser) return;
    this.panes.splice(this.panes.indexOf(pane), 1);
    pane.node.remove();
    if (pane === this.source) this.source = undefined;
    this.update();
    this.browser.scroller.focus();
  }

  activate(pane) {
    this.active = pane;
    for (const other of this.panes) other.node.classList.toggle("active", other === pane);
    this.markFind();
  }

  light(place) {
    this.selection = place;
    this.glows = place ? DATA.places.map((own) => relation(own, place)) : [];
  }

  select(place, origin) {
    this.light(place);
    const file = DATA.stages.find((stage) => stage.isSource && stage.file === place?.[0]);
    if (file && this.source && origin !== this.source && file !== this.source.stage) this.source.show(file);
    for (const pane of this.panes) {
      if (pane !== origin) pane.reveal();
      pane.refresh();
    }
    this.update();
  }

  update() {
    const place = this.selection;
    const hint = this.active?.cursor >= 0 ? "No code is tied to this line" : "Click a line to follow it through every stage";
    byId("selection").textContent = place ? `${DATA.files[place[0]]}:${place.slice(1, 3).filter(Boolean).join(":")}` : hint;
    this.panes.sort((a, b) => a.stage.index - b.stage.index);
    byId("panes").style.setProperty("--others", Math.max(this.panes.length - 1, 1));
    for (const pane of this.panes) {
      pane.node.style.order = this.panes.indexOf(pane);
      pane.node.classList.toggle("browsing", pane === this.browser);
      pane.part("pin").hidden = pane !== this.browser;
      pane.part("close").hidden = pane === this.browser;
    }
    for (const stage of DATA.stages) {
      const button = this.buttons[stage.index];
      button.classList.toggle("open", this.panes.some((pane) => pane.stage === stage));
      button.setAttribute("aria-current", stage === this.browser.stage);
      const lit = holderOf(stage).places.filter((own) => this.glows[own]).length;
      button.querySelector(".count").textContent = lit || "";
    }
    this.markFind();
  }

  markFind() {
    const isMissing = byId("find").value !== "" && !this.active?.rows.some((row) => this.finds(row));
    byId("find").classList.toggle("missing", isMissing);
  }

  finds(row) {
    const wanted = byId("find").value.toLowerCase();
    return wanted !== "" && textOf(row).toLowerCase().includes(wanted);
  }

  find(by, mayStay) {
    const pane = this.active;
    const stays = mayStay && pane.cursor >= 0 && this.finds(pane.rows[pane.cursor]);
    const at = stays ? pane.cursor : pane.search(by, (row) => this.finds(row));
    if (at >= 0) pane.choose(at);
    else for (const each of this.panes) each.refresh();
    this.markFind();
  }

  clear() {
    byId("find").value = "";
    for (const pane of this.panes) Object.assign(pane, { cursor: -1, value: null });
    this.select(null, null);
  }

  toggleTheme() {
    const root = document.documentElement.dataset;
    const isDark = root.theme ? root.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
    root.theme = isDark ? "light" : "dark";
  }

  listen() {
    const moveBy = (by) => this.panes[this.panes.indexOf(this.active) + by]?.scroller.focus();
    const keys = {
      j: () => this.active.step(1),
      k: () => this.active.step(-1),
      h: () => moveBy(-1),
      l: () => moveBy(1),
      "[": () => this.browseBy(-1),
      "]": () => this.browseBy(1),
      n: () => this.active.nextLit(1),
      N: () => this.active.nextLit(-1),
      c: () => this.active.nextChange(1),
      C: () => this.active.nextChange(-1),
      d: () => this.active.toggleDiff(),
      r: () => this.source?.toggleRemarks(),
      p: () => this.pin(this.browser.stage),
      x: () => this.close(this.active),
      w: () => this.active.toggleWidth(),
      y: () => this.active.copy(),
      t: () => this.toggleTheme(),
      "/": () => byId("find").select(),
      "?": () => byId("keys").showModal(),
      Escape: () => this.clear(),
    };
    // A key that is held down stops at the pane's edge.
    const sideways = (by) => (event) => this.active.scrollSideways(by) || event.repeat || moveBy(by);
    Object.assign(keys, { ArrowDown: keys.j, ArrowUp: keys.k, ArrowLeft: sideways(-1), ArrowRight: sideways(1) });
    document.addEventListener("keydown", (event) => {
      const isShortcut = event.metaKey || event.ctrlKey !== event.altKey || (event.altKey && event.key.length > 1);
      if (isShortcut || byId("keys").open || event.target === byId("find") || !keys[event.key]) return;
      event.preventDefault();
      keys[event.key](event);
    });
    byId("find").addEventListener("input", () => this.find(1, true));
    byId("find").addEventListener("keydown", (event) => {
      if (event.key === "Enter") this.find(event.shiftKey ? -1 : 1, false);
      if (event.key === "Escape") this.active.scroller.focus();
    });
    byId("theme").addEventListener("click", keys.t);
    byId("help").addEventListener("click", keys["?"]);
  }
}

new Page();
