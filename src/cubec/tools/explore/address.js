// Keeps the view in the URL's fragment, so that a reload, Back and a copied URL all show it again.

// Browsers limit how often a page may rewrite its URL.
const SAVE_DELAY = 120;

const isSet = (flags) => Object.keys(flags).filter((flag) => flags[flag]).join(".");
const integers = (text) => (text ?? "").split(".").map((part) => Number.parseInt(part, 10));

class Address {
  constructor(page) {
    this.page = page;
    this.restore();
    addEventListener("popstate", () => this.restore());
    // These run after the page's own listeners. Only a click makes the selection a step for Back.
    document.addEventListener("click", () => this.save(true));
    for (const type of ["keydown", "input"]) document.addEventListener(type, () => this.save(false));
    document.addEventListener("scroll", () => this.save(false), true);
  }

  // A pane is its flags, its scroll and cursor, and its stage.
  fragment() {
    const { page } = this;
    const state = new URLSearchParams();
    for (const pane of page.panes) {
      const flags = isSet({
        source: pane === page.source,
        browsing: pane === page.browser,
        active: pane === page.active,
        wide: pane.node.classList.contains("wide"),
        plain: !pane.wantsDiff,
        quiet: !pane.wantsRemarks,
      });
      const position = [pane.scroller.scrollTop, pane.scroller.scrollLeft, pane.cursor].map(Math.round).join(".");
      state.append("pane", [flags, position, pane.stage.title].join("_"));
    }
    const more = { lit: page.selection?.flat(2).join("."), find: byId("find").value, theme: document.documentElement.dataset.theme };
    for (const [name, value] of Object.entries(more)) if (value) state.set(name, value);
    return `#${state}`;
  }

  landmarks() {
    const stages = this.page.panes.map((pane) => [pane.stage.index, pane.wantsDiff]);
    return { stages: String(stages), selection: String(this.page.selection) };
  }

  save(isClick) {
    const [before, now] = [this.last, (this.last = this.landmarks())];
    if (now.stages !== before.stages || (isClick && now.selection !== before.selection)) {
      this.flush();
      history.pushState(null, "", this.fragment());
    } else {
      this.pending = this.fragment();
      this.timer ??= setTimeout(() => this.flush(), SAVE_DELAY);
    }
  }

  flush() {
    if (this.pending) history.replaceState(null, "", this.pending);
    this.forget();
  }

  forget() {
    clearTimeout(this.timer);
    this.timer = this.pending = null;
  }

  // The URL may be that of an earlier compile, so whatever this page lacks is passed over.
  restore() {
    this.forget();
    const { page } = this;
    const state = new URLSearchParams(location.hash.slice(1));
    const plain = (title) => title.replace(/^\d+-(unchanged-by-)?/, "");
    const saved = state.getAll("pane").flatMap((text) => {
      const [flags, position, ...parts] = text.split("_");
      const title = parts.join("_");
      const stage = DATA.stages.find((own) => own.title === title) ?? DATA.stages.find((own) => plain(own.title) === plain(title));
      return stage ? [{ stage, flags: flags.split("."), position: integers(position) }] : [];
    });
    const root = document.documentElement.dataset;
    if (["light", "dark"].includes(state.get("theme"))) root.theme = state.get("theme");
    else delete root.theme;
    byId("find").value = state.get("find") ?? "";
    const [file, line, column, ...calls] = integers(state.get("lit"));
    const pairs = calls.flatMap((number, at) => (at % 2 ? [] : [[number, calls[at + 1]]]));
    page.light(file in DATA.files && line ? [file, line, column, pairs] : null);
    page.arrange(saved.some((pane) => pane.flags.includes("browsing")) ? saved : page.firstPanes());
    this.last = this.landmarks();
  }
}
