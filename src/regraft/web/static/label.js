// What the user can do on the labelling page, by mouse or keyboard.

import { find, post, request } from "./common.js";
import { drawClasses, drawLarge, drawPage, drawStatus, drawTiles, isBulk, shown, unconfirmed } from "./label-view.js";
import { Outbox, recall, remember } from "./outbox.js";

const MOST_UNDONE = 100;
const state = {
  wish: { kind: "next" }, turn: 0, skipped: [], classes: [], ...recall("place", {}),
  history: recall("history", []), page: { tiles: [] }, selected: new Set(), current: 0, seen: 0, status: null,
};
let latestLoad = 0;

const isBusy = () => find("main").ariaBusy === "true";
const notify = (text) => (find("#notice").textContent = text);
const warn = (text) => Object.assign(find("#alert"), { textContent: text, hidden: !text });
const spelled = (typed) => typed.normalize().trim().replace(/\s+/g, " ");
const classNamed = (name, among) => among.find((one) => one === name || (name.length > 1 && one.toLowerCase() === name.toLowerCase())) ?? name;

const outbox = new Outbox({
  saved(sent, { edits, status }) {
    warn("");
    takeStatus(status);
    find("#saving").textContent = outbox.waiting ? "Saving…" : "Saved";
    if (edits.length < sent.length) notify(`Changed elsewhere meanwhile, and left as they are: ${sent.length - edits.length}.`);
    const made = new Set(edits.map((edit) => edit.id));
    const overtaken = new Set(sent.map((edit) => edit.id)).difference(made);
    if (overtaken.size) { // or undo would take back what was done elsewhere
      for (const action of state.history) action.edits = action.edits.filter((edit) => !overtaken.has(edit.id));
      remember("history", state.history);
    }
    if (overtaken.size && !isBusy()) {
      const tiles = state.page.tiles.filter((tile) => !overtaken.has(tile.id));
      showPage({ ...state.page, tiles }, state.seen - (state.page.tiles.length - tiles.length), state.selected);
    }
  },
  delayed(error) {
    warn(`Not saved yet. ${error.message} This page keeps your changes and keeps trying.`);
    find("#saving").textContent = "Not saved";
  },
  refused(sent, error) {
    notify(`Not saved. ${error.message}`);
    find("#saving").textContent = "Not saved";
    load();
  },
});

function takeStatus(status) {
  const names = Object.keys(status.tally.classes);
  if (status.multi_label && !state.status?.multi_label) find("#several").checked = true;
  if (status.put_back > state.status?.put_back) {
    const rows = status.put_back - state.status.put_back;
    notify(`The table from your editor was out of date. Rows kept as they are here: ${rows}. Open it again to change those.`);
  }
  if (!outbox.waiting) state.classes = state.classes.filter((name) => names.includes(name));
  state.classes = [...new Set([...state.classes, ...names])]; // each keeps its number key
  state.status = status;
  drawStatus(state);
  drawClasses(state, act);
  remember("place", { wish: state.wish, turn: state.turn, skipped: state.skipped, classes: state.classes });
}

function showPage(page, seen = 0, selected = []) {
  Object.assign(state, { page, current: 0, seen: Math.min(seen, page.tiles.length), selected: new Set(selected) });
  drawPage(state, act);
  find("main").scrollTop = 0;
  look();
}

/** No image is confirmed, or named with its group, before it has been on the screen. */
function look() {
  const bottom = find("main").getBoundingClientRect().bottom;
  const boxes = [...find("#tiles").children].map((tile) => tile.getBoundingClientRect());
  const seen = boxes.filter((box) => box.top + 0.7 * box.height < bottom).length;
  for (const tile of state.page.tiles.slice(state.seen, seen)) if (isBulk(state.page) && !tile.decision) state.selected.add(tile.id);
  state.seen = Math.max(state.seen, seen);
  drawTiles(state);
}

function scrollOn() {
  find("#tiles").children[state.seen].scrollIntoView();
  look();
}

async function load() {
  const mine = ++latestLoad;
  find("main").ariaBusy = true;
  await outbox.drained();
  const page = await post("api/page", { ...state.wish, turn: state.turn, skipped: state.skipped }).catch((error) => error);
  if (mine !== latestLoad) return;
  if (page.status === 404) return act.open("next");
  if (page instanceof Error) {
    warn(`${page.message} Trying again.`);
    return setTimeout(() => mine === latestLoad && load(), 1000);
  }
  takeStatus(page.status);
  showPage({ kind: page.kind, tiles: page.tiles });
  find("main").ariaBusy = false;
}

function advance() {
  state.turn += 1;
  if (state.wish.kind === "similar") state.wish = { kind: "next" };
  return load();
}

function record(edits) {
  const { page, wish, turn, seen, selected, classes } = state;
  state.history = [...state.history, { edits, page: structuredClone(page), wish, turn, seen, selected: [...selected], classes: [...classes] }].slice(-MOST_UNDONE);
  remember("history", state.history);
}

function send(edits) {
  find("#saving").textContent = "Saving…";
  notify("");
  outbox.add(edits);
}

/** Gives each tile the labels that `labelsOf` has for it, or leaves it out for null. */
function decide(tiles, labelsOf) {
  const edits = tiles.map((tile) => ({ id: tile.id, before: tile.decision, after: { labels: labelsOf(tile), suggested: tile.suggested } }));
  record(edits);
  tiles.forEach((tile, index) => Object.assign(tile, { decision: edits[index].after, touched: true }));
  send(edits);
}

/** The selected tiles; or the current one, if it is in the large view or has the keyboard's focus. */
function targets() {
  const current = state.page.tiles.slice(state.current, state.current + 1);
  if (find("#large").open) return current;
  const selected = state.page.tiles.filter((tile) => state.selected.has(tile.id));
  return selected.length || !find("#tiles :focus") ? selected : current;
}

function change(tiles, labelsOf, stays = false) {
  if (isBusy()) return;
  if (!tiles.length) return notify("Select some images first.");
  decide(tiles, labelsOf);
  if (!stays) for (const tile of tiles) state.selected.delete(tile.id);
  drawTiles(state);
  if (stays || state.page.kind === "class" || !state.page.tiles.slice(0, state.seen).every((tile) => tile.touched)) return;
  state.page.tiles.every((tile) => tile.touched) ? advance() : scrollOn();
}

function move(index) {
  state.current = Math.max(0, Math.min(index, state.page.tiles.length - 1));
  drawTiles(state);
  find("#tiles").children[state.current]?.firstChild.focus();
}

const act = {
  open(kind, about) {
    find("#large").close();
    Object.assign(state, { wish: { kind, about }, skipped: [] });
    load();
  },
  select(index, isRange) {
    const [from, to] = isRange ? [state.current, index].sort((a, b) => a - b) : [index, index];
    const wanted = !state.selected.has(state.page.tiles[index].id);
    for (const { id } of state.page.tiles.slice(from, to + 1)) wanted ? state.selected.add(id) : state.selected.delete(id);
    move(index);
  },
  selectAll() {
    state.selected = new Set(state.selected.size ? [] : state.page.tiles.slice(0, state.seen).map((tile) => tile.id));
    drawTiles(state);
  },
  give(name) {
    const tiles = targets();
    if (tiles.length && !state.classes.includes(name)) state.classes.push(name);
    if (!find("#several").checked) return change(tiles, () => [name]);
    const has = (tile) => shown(state.page, tile) ?? [];
    const adds = !tiles.every((tile) => has(tile).includes(name));
    change(tiles, (tile) => [...has(tile).filter((one) => one !== name), ...(adds ? [name] : [])], true);
  },
  accept: (tiles = targets()) => change(tiles.filter((tile) => tile.suggestion && !isBulk(state.page)), (tile) => tile.suggestion),
  leaveOut: () => change(targets(), () => null),
  confirm() {
    if (isBusy() || !state.page.tiles.length) return;
    if (state.seen < state.page.tiles.length) return scrollOn();
    const tiles = unconfirmed(state.page);
    if (tiles.length) decide(tiles, (tile) => shown(state.page, tile));
    act.skip();
  },
  skip() {
    if (isBusy() || !state.page.tiles.length) return;
    const { kind, tiles } = state.page;
    const isNamed = isBulk(state.page) && tiles.some((tile) => tile.touched); // what did not belong can come again
    state.skipped.push(...tiles.filter((tile) => kind === "class" || !(tile.touched || isNamed)).map((tile) => tile.id));
    advance();
  },
  undo() {
    const last = state.history.pop();
    if (!last) return;
    remember("history", state.history);
    latestLoad += 1;
    find("main").ariaBusy = false;
    Object.assign(state, { wish: last.wish, turn: last.turn, classes: last.classes });
    send(last.edits.map(({ id, before, after }) => ({ id, before: after, after: before })));
    showPage(last.page, last.seen, last.selected);
  },
  enlarge(index = state.current) {
    if (!state.page.tiles.length) return;
    move(index);
    find("#large").showModal();
    drawLarge(state);
  },
  similar: () => state.page.tiles.length && act.open("similar", state.page.tiles[state.current].id),
  rename(old) {
    const input = Object.assign(find("#renaming input"), { value: old });
    find("#renaming form").onsubmit = () => renameClass(old, classNamed(spelled(input.value), state.classes.filter((name) => name !== old)));
    find("#renaming").showModal();
    input.select();
  },
};

async function renameClass(old, name) {
  try {
    await outbox.drained();
    record((await post("api/rename", { old, new: name })).edits);
  } catch (error) {
    return notify(`Not renamed. ${error.message}`);
  }
  state.classes = state.classes.map((one) => (one === old ? name : one));
  if (state.wish.about === old) state.wish = { kind: "class", about: name };
  load();
}

function step(by) {
  move(find("#tiles :focus") || find("#large").open ? state.current + by : state.current);
}

const columns = () => getComputedStyle(find("#tiles")).gridTemplateColumns.split(" ").length;
const KEYS = {
  arrowleft: () => step(-1), arrowright: () => step(1), arrowup: () => step(-columns()), arrowdown: () => step(columns()),
  " ": () => state.page.tiles.length && act.select(state.current), enter: act.confirm,
  a: act.selectAll, x: act.leaveOut, y: () => act.accept(), s: act.skip, u: act.undo, m: act.similar,
  v: () => (find("#large").open ? find("#large").close() : act.enlarge()),
  n: () => find("#name").focus(), "?": () => find("#keys").showModal(),
};

document.onkeydown = (event) => {
  const name = event.key?.toLowerCase() ?? "";
  if (event.target.matches("input:not([type])")) return name === "escape" ? event.target.blur() : undefined;
  if (find("#keys[open], #renaming[open]") || event.altKey) return;
  if (event.target.matches("button, input") && [" ", "enter"].includes(name)) return;

  const [, digit] = event.code.match(/^(?:Digit|Numpad)(\d)$/) ?? [];
  const byNumber = digit && !name.startsWith("arrow") && state.classes[(Number(digit) + 9) % 10];
  const action = event.ctrlKey || event.metaKey ? name === "z" && act.undo : byNumber ? () => act.give(byNumber) : KEYS[name];
  if (!action) return;
  event.preventDefault();
  if (!event.repeat || name.startsWith("arrow")) action(); // a held key must not confirm unseen pages
};

// After a click, Enter is for the page and not for that button again.
document.onclick = (event) => event.detail && event.target.closest("button, [type=checkbox]")?.blur();

find("#naming").onsubmit = (event) => {
  event.preventDefault();
  const name = spelled(find("#name").value);
  if (!name) return;
  if (!targets().length || isBusy()) return notify("Select some images first.");
  act.give(classNamed(name, state.classes));
  Object.assign(find("#name"), { value: "" }).blur();
};
for (const button of document.querySelectorAll("nav button")) button.onclick = () => act.open(button.dataset.kind);
const BUTTONS = {
  all: act.selectAll, leave: act.leaveOut, skip: act.skip, undo: act.undo, like: act.similar, help: KEYS["?"],
  before: KEYS.arrowleft, after: KEYS.arrowright, confirm: (event) => event.detail < 2 && act.confirm(),
};
for (const [id, action] of Object.entries(BUTTONS)) find(`#${id}`).onclick = action;

find("main").onscroll = window.onresize = look;

async function poll() {
  if (!outbox.waiting) {
    try {
      const status = await (await request("api/status")).json();
      if (!outbox.waiting) takeStatus(status);
      warn("");
      if (!state.page.tiles.length && !isBusy()) load();
    } catch (error) {
      warn(error.message);
    }
  }
  setTimeout(poll, state.page.tiles.length ? 2000 : 500);
}

await load();
poll();
