// One stage's text. Only the rows in view exist, so a stage may have any length.
// Text reaches the document through textContent alone.

const DATA = JSON.parse(document.getElementById("data").textContent);
const TIMES = JSON.parse(document.getElementById("times").textContent);
const ROW_HEIGHT = 18;
const SPARE_ROWS = 20;
const REMARK_WIDTH = 42;

function element(tag, className, text = "") {
  return Object.assign(document.createElement(tag), { className, textContent: text });
}

const tokensOf = (row) => row.tokens ?? DATA.lines[row.line].map((token) => DATA.tokens[token]);
const textOf = (row) => tokensOf(row).map((token) => token.slice(1)).join("");

// A stage whose text is that of the one before holds none itself.
const holderOf = (stage) => (stage.lines ? stage : holderOf(DATA.stages[stage.index - 1]));

function plainRows(stage) {
  const { lines, places } = holderOf(stage);
  return lines.map((line, at) => ({ line, place: places[at], number: at + 1 }));
}

// Each remark follows its line, broken into rows that a narrow pane has room for.
function withRemarks(rows, remarks) {
  const wrapped = (text) => text.match(new RegExp(`\\S.{0,${REMARK_WIDTH - 1}}(?=\\s|$)|\\S+`, "g")) ?? [];
  const rowsOf = ([place, message, advice]) => [
    ...wrapped(message).map((text, at) => ({ place, tokens: ["_" + text], remark: at ? "remark" : "remark first" })),
    ...wrapped(advice).map((text) => ({ place, tokens: ["c" + text], remark: "remark" })),
  ];
  return rows.flatMap((row) => [row, ...(remarks[row.number] ?? []).flatMap(rowsOf)]);
}

function diffRows(stage) {
  const before = plainRows(DATA.stages[stage.index - 1]);
  const after = plainRows(stage);
  const rows = [];
  let next = 0;
  for (const [oldStart, oldEnd, start, end, kept] of stage.hunks) {
    while (next < start) rows.push(after[next++]);
    for (let at = oldStart; at < oldEnd; at++) rows.push({ ...before[at], change: "removed", twin: after[start], kept });
    while (next < end) rows.push({ ...after[next++], change: "added", twin: before[oldStart], kept });
  }
  return rows.concat(after.slice(next));
}

// The tokens of an edited line that its other version lacks. A value with a new number is no edit.
function differing(row) {
  if (!row.kept) return () => false;
  const [own, other] = row.change === "added" ? [1, 0] : [0, 1];
  const renamed = new Map(row.kept.map((names) => ["v" + names[other], "v" + names[own]]));
  const others = new Set(tokensOf(row.twin).map((token) => renamed.get(token) ?? token));
  const tokens = tokensOf(row);
  const isDefinition = (at) => tokens[at][0] === "v" && tokens[at + 1]?.startsWith("_:");
  return (at) => tokens[at][0] !== "_" && !others.has(tokens[at]) && !isDefinition(at);
}

// A place is [file, line, column, the calls that it was inlined through]. "lit" is the same line of source
// in the same copy of its function, a call that leads there, or what a call leads to. "exact" is the same op.
function relation(own, chosen) {
  if (!own) return "";
  const isAt = (place) => (other) => other[0] === place[0] && other[1] === place[1];
  const [calls, chosenCalls] = [own[3], chosen[3]];
  if (!isAt(own)(chosen)) return calls.some(isAt(chosen)) || chosenCalls.some(isAt(own)) ? "lit" : "";
  if (calls.length && chosenCalls.length && String(calls) !== String(chosenCalls)) return "";
  return !own[2] || !chosen[2] || own[2] === chosen[2] ? "lit exact" : "lit";
}

class Pane {
  constructor(stage, page) {
    this.page = page;
    this.node = document.getElementById("pane").content.firstElementChild.cloneNode(true);
    this.scroller = this.part("scroller");
    this.wantsDiff = this.wantsRemarks = true;
    this.scroller.addEventListener("scroll", () => this.draw());
    this.part("rows").addEventListener("click", (event) => this.clicked(event));
    this.part("map").addEventListener("click", (event) => this.centre((event.offsetY / event.target.clientHeight) * this.span()));
    this.part("hits").addEventListener("click", () => this.nextLit(1));
    this.part("diff").addEventListener("click", () => this.toggleDiff());
    this.part("remarks").addEventListener("click", () => this.toggleRemarks());
    this.node.querySelector("h2").addEventListener("click", () => this.toggleWidth());
    this.part("pin").addEventListener("click", () => page.pin(this.stage));
    this.part("close").addEventListener("click", () => page.close(this));
    for (const type of ["focusin", "pointerdown"]) this.node.addEventListener(type, () => page.activate(this));
    new ResizeObserver(() => this.refresh()).observe(this.scroller);
    this.stage = stage;
  }

  part(name) {
    return this.node.querySelector("." + name);
  }

  show(stage) {
    this.stage = stage;
    const isDiff = Boolean(stage.hunks?.length) && this.wantsDiff;
    this.rows = isDiff ? diffRows(stage) : plainRows(stage);
    const remarks = Object.values(stage.remarks ?? {}).flat().length;
    if (remarks && this.wantsRemarks) this.rows = withRemarks(this.rows, stage.remarks);
    this.part("remarks").hidden = !remarks;
    this.part("remarks").textContent = `${remarks} remark${remarks === 1 ? "" : "s"}`;
    this.part("remarks").setAttribute("aria-pressed", this.wantsRemarks);
    this.cursor = -1;
    this.value = null;
    this.node.querySelector("h2").textContent = stage.name;
    this.node.querySelector("h2").title = stage.title;
    this.scroller.setAttribute("aria-label", stage.title);
    this.part("diff").hidden = !stage.hunks?.length;
    this.part("diff").setAttribute("aria-pressed", isDiff);
    this.part("facts").replaceChildren(...this.facts());
    const gutter = String(this.rows.length).length + 3;
    const distinct = new Map(this.rows.map((row) => [row.line ?? row, row]));
    const widths = [...distinct.values()].map((row) => textOf(row).replaceAll("\t", "    ").length);
    const sheet = this.part("sheet").style;
    sheet.setProperty("--gutter", `${gutter}ch`);
    sheet.width = `${widths.reduce((a, b) => Math.max(a, b), 0) + gutter + 2}ch`;
    sheet.height = `${this.rows.length * ROW_HEIGHT}px`;
    this.scroller.scrollTo(0, 0);
    if (!this.reveal()) this.centre(this.rows.findIndex((row) => row.change || (stage.isSource && DATA.places[row.place])), 0.15);
    this.refresh();
    this.revealWords(this.rows.findIndex((row, at) => row.kept && this.isInView(at)));
  }

  facts() {
    const { hunks, ops } = this.stage;
    if (ops === undefined) return [`${this.stage.lines.length.toLocaleString("en")} lines`];
    const count = `${ops.toLocaleString("en")} ops`;
    if (!hunks) return [count];
    if (!hunks.length) return [`${count}, no change`];
    const total = (first) => hunks.reduce((sum, hunk) => sum + hunk[first + 1] - hunk[first], 0);
    return [`${count} `, element("span", "plus", `+${total(2)}`), " ", element("span", "minus", `−${total(0)}`)];
  }

  toggleDiff() {
    this.wantsDiff = !this.wantsDiff;
    this.showInPlace();
  }

  toggleRemarks() {
    this.wantsRemarks = !this.wantsRemarks;
    this.showInPlace();
  }

  showInPlace() {
    const isOwn = (row) => row.number && row.change !== "removed";
    const top = this.rows.slice(Math.floor(this.scroller.scrollTop / ROW_HEIGHT)).find(isOwn);
    this.show(this.stage);
    this.centre(this.rows.findIndex((row) => row.number === top?.number && isOwn(row)), 0);
  }

  toggleWidth() {
    this.node.classList.toggle("wide");
    this.node.scrollIntoView({ inline: "nearest" });
  }

  glowOf(row) {
    return this.page.glows[row.place];
  }

  refresh() {
    const lit = this.rows.filter((row) => this.glowOf(row) && row.change !== "removed").length;
    this.part("hits").hidden = !this.page.selection || this.stage.isSource;
    this.part("hits").textContent = lit ? `${lit} lit` : "none lit";
    this.drawn = null;
    this.draw();
    this.drawMap();
  }

  draw() {
    const top = Math.floor(this.scroller.scrollTop / ROW_HEIGHT);
    const bottom = Math.min(top + Math.ceil(this.scroller.clientHeight / ROW_HEIGHT) + 1, this.rows.length);
    if (this.drawn && this.drawn[0] <= top && bottom <= this.drawn[1]) return;
    const [first, last] = (this.drawn = [Math.max(top - SPARE_ROWS, 0), bottom + SPARE_ROWS]);
    this.part("sheet").style.paddingTop = `${first * ROW_HEIGHT}px`;
    this.part("rows").replaceChildren(...this.rows.slice(first, last).map((row, at) => this.drawRow(row, first + at)));
  }

  drawRow(row, at) {
    const isFound = this.page.finds(row);
    const classes = [row.change, row.remark, this.glowOf(row), DATA.places[row.place] && "placed", at === this.cursor && "cursor", isFound && "found"];
    const node = element("div", ["row", ...classes.filter(Boolean)].join(" "));
    node.dataset.at = at;
    node.dataset.number = { removed: "−", added: `${row.number}+` }[row.change] ?? (row.remark ? "" : `${row.number} `);
    const differs = differing(row);
    tokensOf(row).forEach((token, index) => {
      const span = node.appendChild(element("span", token[0], token.slice(1)));
      span.classList.toggle("word", differs(index));
      span.classList.toggle("same", token === "v" + this.value && row.change !== "removed");
    });
    return node;
  }

  // The rows that the map's height stands for.
  span() {
    return Math.max(this.rows.length, this.scroller.clientHeight / ROW_HEIGHT);
  }

  drawMap() {
    const map = this.part("map");
    [map.width, map.height] = [8, map.clientHeight];
    const pen = map.getContext("2d");
    const scale = map.height / this.span();
    const mark = (colour, left, isMarked) => {
      pen.fillStyle = colour;
      this.rows.forEach((row, at) => isMarked(row) && pen.fillRect(left, at * scale, 4, Math.max(scale, 2)));
    };
    mark("#e5534b", 0, (row) => row.change === "removed");
    mark("#3fb950", 0, (row) => row.change === "added");
    mark("#6cabff", 0, (row) => row.remark);
    mark("#e8a910", 4, (row) => this.glowOf(row));
  }

  centre(at, fraction = 0.35) {
    this.scroller.scrollTop = Math.max(Math.round(at - (fraction * this.scroller.clientHeight) / ROW_HEIGHT), 0) * ROW_HEIGHT;
    this.draw();
  }

  isInView(at) {
    const top = at * ROW_HEIGHT - this.scroller.scrollTop;
    return top >= 0 && top + ROW_HEIGHT <= this.scroller.clientHeight;
  }

  // Scrolls sideways to the changed words of an edited line and of its other version.
  revealWords(at) {
    if (!this.rows[at]?.kept) return;
    const twin = at + (this.rows[at].change === "removed" ? 1 : -1);
    const words = this.node.querySelectorAll(`[data-at="${at}"] .word, [data-at="${twin}"] .word`);
    const boxes = [...words].map((word) => word.getBoundingClientRect());
    if (!boxes.length) return;
    const edge = this.scroller.getBoundingClientRect().left;
    const gutter = parseFloat(getComputedStyle(words[0].parentNode, "::before").width);
    const pastRight = Math.max(...boxes.map((box) => box.right)) + 8 - edge - this.scroller.clientWidth;
    const roomOnLeft = Math.min(...boxes.map((box) => box.left)) - edge - gutter;
    this.scroller.scrollLeft += Math.min(Math.max(pastRight, 0), roomOnLeft);
  }

  // Says whether there was any way to go.
  scrollSideways(by) {
    const from = this.scroller.scrollLeft;
    this.scroller.scrollLeft += (by * this.scroller.clientWidth) / 3;
    return this.scroller.scrollLeft !== from;
  }

  // Scrolls to the selection, unless it is in view, and says whether this stage has any of it.
  reveal() {
    const glows = this.rows.map((row) => this.glowOf(row));
    const best = glows.includes("lit exact") ? "lit exact" : "lit";
    const seen = glows.findIndex((own, at) => own === best && this.isInView(at));
    const at = seen >= 0 ? seen : glows.indexOf(best);
    if (at < 0) return false;
    if (seen < 0) this.centre(at);
    this.cursor = at;
    return true;
  }

  clicked(event) {
    const row = event.target.closest(".row");
    // Drawing again would drop the text that is being selected.
    if (!row || !getSelection().isCollapsed) return;
    this.value = event.target.classList.contains("v") ? event.target.textContent : null;
    this.choose(Number(row.dataset.at));
  }

  choose(at) {
    this.cursor = at;
    if (!this.isInView(at)) this.centre(at);
    this.page.select(DATA.places[this.rows[at].place], this);
    this.revealWords(at);
  }

  step(by) {
    const from = this.cursor < 0 ? Math.ceil(this.scroller.scrollTop / ROW_HEIGHT) - by : this.cursor;
    let at = Math.min(Math.max(from + by, 0), this.rows.length - 1);
    while (this.rows[at].remark && this.rows[at + by]) at += by;
    if (!this.isInView(at)) this.centre(at, by > 0 ? 0.9 : 0.1);
    this.choose(at);
  }

  // The nearest row after or before the cursor that passes the test, going round at the ends.
  search(by, test) {
    const count = this.rows.length;
    const from = this.cursor < 0 && by < 0 ? 0 : this.cursor;
    for (let steps = 1; steps <= count; steps++) {
      const at = (from + by * steps + count) % count;
      if (test(this.rows[at], this.rows[at - 1])) return at;
    }
    return -1;
  }

  nextLit(by) {
    const at = this.search(by, (row, above) => this.glowOf(row) && !(above && this.glowOf(above)));
    if (at < 0) return;
    this.cursor = at;
    this.centre(at);
    this.refresh();
  }

  nextChange(by) {
    const at = this.search(by, (row, above) => (row.change && !above?.change) || row.remark === "remark first");
    if (at >= 0) this.choose(at);
  }

  copy() {
    navigator.clipboard.writeText(plainRows(this.stage).map(textOf).join("\n") + "\n");
  }
}
