// Drawing the labelling page from its state. `act` has what the buttons do.

import { find, make, percent } from "./common.js";

const PAGES = {
  group: ["Name this group", "These look alike. Unselect any that do not belong, then type or pick their class."],
  similar: ["More like this", "The nearest come first. Unselect any that do not belong, then type or pick their class."],
  unsure: ["The model is unsure of these", "Select any that are wrong and pick their class. Then confirm the rest."],
  confident: ["The model is confident of these", "Select any that are wrong and pick their class. Then confirm the rest."],
  check: ["A random check", "The accuracy is measured on these, so look at each one. Correct any that are wrong, then confirm."],
  suspects: ["These labels may be wrong", "A model that never saw them disagrees. Relabel or leave out the wrong ones, and keep the rest."],
  conflicts: ["Copies with different labels", "Relabel or leave out the wrong ones. Keep those that really differ."],
  class: ["", "The least typical come first. Select any that are wrong and pick their class."],
};

const count = (number) => number.toLocaleString("en");
const key = (text) => make("kbd", {}, text);

export const isBulk = (page) => ["group", "similar"].includes(page.kind);
export const isReview = (page) => ["suspects", "conflicts"].includes(page.kind);

/** The labels under an image: null if it is left out, and undefined if it has none yet. */
export function shown(page, tile) {
  if (tile.decision) return tile.decision.labels;
  return isBulk(page) ? undefined : tile.suggestion ?? undefined;
}

/** The images that the main button would confirm or keep. */
export function unconfirmed(page) {
  return page.tiles.filter((tile) => shown(page, tile) && (isReview(page) ? !tile.touched : !tile.decision));
}

function dot(name, state) {
  const element = make("span", { className: "dot", dir: "auto", title: name }, name);
  element.style.setProperty("--hue", (state.classes.indexOf(name) * 137.5 + 255) % 360);
  return element;
}

function caption(state, tile) {
  const labels = shown(state.page, tile);
  if (!labels) return [labels === null ? "Left out" : ""];
  return labels.length ? labels.map((name) => dot(name, state)) : ["No label"];
}

export function drawStatus({ status }) {
  const { tally, estimate, unread } = status;
  const reading = unread ? ` · reading ${percent(1 - unread / (tally.images || 1))}` : "";
  find("#table").textContent = status.table;
  find("#progress").textContent = `${count(tally.labelled)} of ${count(tally.images)} labelled${reading}`;
  find("#bar").value = (tally.labelled + tally.left_out) / (tally.images || 1);
  const lines = estimate
    ? [`Model: about ${percent(estimate.accuracy)} right`,
      `${estimate.interval.map((end) => percent(end)).join(" to ")}, on ${count(estimate.images)} random images`]
    : ["Accuracy not known yet", "It is measured on “Check” pages"];
  find("#estimate").replaceChildren(make("span", {}, lines[0]), make("small", {}, lines[1]));
}

export function drawClasses(state, act) {
  const { classes, left_out: leftOut } = state.status.tally;
  const drawn = JSON.stringify([state.classes, classes, leftOut]);
  if (find("#classes").drawn === drawn) return; // or a button would lose the focus
  find("#classes").drawn = drawn;

  const counter = (name, images) =>
    make("button", { className: "count", title: "Show these images", onclick: () => act.open("class", name) }, count(images));
  const rows = state.classes.map((name, index) => make("li", {},
    make("button", { className: "give", onclick: () => act.give(name) }, index < 10 && key(`${(index + 1) % 10}`), dot(name, state)),
    counter(name, Object.hasOwn(classes, name) ? classes[name] : 0),
    make("button", { className: "rename", title: "Rename", ariaLabel: `Rename ${name}`, onclick: () => act.rename(name) }, "✎")));
  find("#classes").replaceChildren(...rows, leftOut ? make("li", { className: "out" }, "Left out", counter(null, leftOut)) : "");
  find("#names").replaceChildren(...state.classes.map((value) => make("option", { value })));
}

export function drawPage(state, act) {
  const { page, wish } = state;
  for (const button of document.querySelectorAll("nav button")) button.ariaCurrent = button.dataset.kind === wish.kind;
  const [title, hint] = page.tiles.length ? PAGES[page.kind] : whyEmpty(state);
  find("#title").textContent = title || (wish.about ? `Labelled “${wish.about}”` : "Left out");
  find("#hint").textContent = hint;

  const tool = (className, title, sign, onclick) => make("button", { className, title, ariaLabel: title, tabIndex: -1, onclick }, sign);
  find("#tiles").className = page.tiles.length <= 24 ? "few" : "";
  find("#tiles").replaceChildren(...page.tiles.map((tile, index) => make("div", { className: "tile" },
    make("div", { role: "checkbox", title: tile.path, onclick: (event) => act.select(index, event.shiftKey) },
      make("img", { src: `images/${tile.id}`, alt: tile.path, draggable: false }), make("p", { className: "caption" })),
    isReview(page) && make("button", { className: "accept", tabIndex: -1, onclick: () => act.accept([tile]) },
      `Change to ${tile.suggestion.join(", ") || "no label"}`),
    isReview(page) && make("p", { className: "path" }, tile.path.split("/").slice(-3).join("/")),
    make("div", { className: "tools" },
      tool("like", "More like this", "≈", () => act.open("similar", tile.id)),
      tool("enlarge", "Large view", "⤢", () => act.enlarge(index))))));
  drawTiles(state);
}

function whyEmpty({ status, wish, skipped }) {
  const { images, labelled, left_out: leftOut } = status.tally;
  if (status.unread) return ["Reading the images…", "The first page comes in a few seconds."];
  if (wish.kind !== "next") return ["Nothing to show here", "Go on under “Most useful”."];
  if (labelled + leftOut < images && skipped.length) return ["Only skipped images are left", "Click “Most useful” to see them again."];
  if (!status.is_written) return ["No label looks wrong", "Click a class’s count to look through its images. The table is written with your first change."];
  return ["All done", `Your labels are saved. To train on them, run “regraft fit” on ${status.table}.`];
}

export function drawTiles(state) {
  const { page, selected } = state;
  [...find("#tiles").children].forEach((element, index) => {
    const [tile, box] = [page.tiles[index], element.firstChild];
    box.ariaChecked = selected.has(tile.id);
    box.tabIndex = index === state.current ? 0 : -1;
    box.lastChild.replaceChildren(...caption(state, tile));
    element.classList.toggle("decided", !!tile.decision);
    element.classList.toggle("saved", !!(tile.touched && tile.decision));
    element.classList.toggle("out", tile.decision?.labels === null);
    element.querySelector(".accept")?.toggleAttribute("disabled", !!tile.touched);
  });

  const [rest, unseen] = [unconfirmed(page).length, page.tiles.length - state.seen];
  const finish = rest ? `${isReview(page) ? "Keep" : "Confirm"} ${rest} ` : "Next page ";
  find("#confirm").replaceChildren(unseen ? `See ${unseen} more ` : finish, key("↵"));
  find("#confirm").disabled = find("#skip").disabled = find("#all").disabled = !page.tiles.length;
  find("#confirm").classList.toggle("primary", !isBulk(page) || !selected.size);
  find("#all").replaceChildren(selected.size ? `Unselect ${selected.size} ` : "Select all ", key("A"));
  find("#leave").disabled = !selected.size;
  find("#undo").disabled = !state.history.length;
  if (find("#large").open) drawLarge(state);
}

export function drawLarge(state) {
  const tile = state.page.tiles[state.current];
  if (!tile) return find("#large").close();
  const address = new URL(`images/${tile.id}?size=large`, location).href;
  if (find("#large img").src !== address) find("#large img").src = address;
  find("#large b").replaceChildren(...caption(state, tile));
  find("#large bdi").textContent = tile.path;
}
