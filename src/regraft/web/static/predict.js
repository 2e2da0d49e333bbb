import { find, make, percent, request } from "./common.js";

const MOST_BARS = 5;
const AT_ONCE = 3;
const model = request("model").then((response) => response.json());
const waiting = [];
let running = 0;

function send(route, file) {
  const body = new FormData();
  body.append("file", file);
  return request(route, { method: "POST", body }, 60);
}

function heading(found) {
  if (found.unknown) return "Unknown";
  return found.labels ? found.labels.join(", ") || "No label" : found.label ?? "Unsure";
}

/** Why the result is not simply the longest bar. */
function explanation(found, { classes, task }) {
  const threshold = (name) => task.thresholds[classes.indexOf(name)];
  if (found.unknown) return "This image is unlike the training images, so the percentages mean little.";
  if (found.labels) return "Each label is given if it reaches its own threshold.";
  if (!found.label) return `The model answers only from ${percent(task.unsure_below, 1)}.`;
  if (found.label === found.likeliest) return "";
  const rule = found.confidence >= (threshold(found.label) ?? Infinity)
    ? `“${found.label}” is predicted from ${percent(threshold(found.label), 1)}`
    : `“${found.label}” was rare in training and is favoured`;
  return `“${found.likeliest}” is likelier, but ${rule}, so that it is seldom missed.`;
}

function bars(found, { classes, task }) {
  const predicted = found.labels ?? [found.label];
  const ranked = Object.entries(found.probabilities).sort((a, b) => b[1] - a[1]);
  return ranked.filter(([name], rank) => rank < MOST_BARS || predicted.includes(name)).map(([name, share]) => {
    const needs = found.labels ? ` (needs ${percent(task.thresholds[classes.indexOf(name)] ?? 0.5)})` : "";
    const className = predicted.includes(name) ? "predicted" : "";
    const bar = make("li", { className }, make("bdi", {}, name), make("span", {}, percent(share, 1) + needs));
    bar.style.setProperty("--share", percent(share, 1));
    return bar;
  });
}

/** Browsers cannot show HEIC, TIFF or DICOM, so the server converts those. */
async function preview(file) {
  const image = make("img", { alt: "" });
  const show = (blob) => {
    image.src = URL.createObjectURL(blob);
    return image.decode().finally(() => URL.revokeObjectURL(image.src));
  };
  await show(file).catch(async () => show(await (await send("preview", file)).blob()));
  return image;
}

async function classify(file, card) {
  const show = (...parts) => card.replaceChildren(make("div", {}, make("p", { className: "soft" }, file.name), ...parts));
  card.className = "";
  show("Predicting…");
  try {
    const [found] = await (await send("predict", file)).json();
    const why = make("p", { className: "soft why" }, explanation(found, await model));
    show(make("h2", {}, heading(found)), why, make("ol", {}, ...bars(found, await model)));
    card.prepend(await preview(file).catch(() => ""));
  } catch (error) {
    card.className = "failed";
    show(make("p", { role: "alert" }, `No prediction. ${error.message}`), !(error.status < 500) && make("button", { onclick: () => classify(file, card) }, "Try again"));
  }
}

async function work() {
  for (running += 1; waiting.length; ) await classify(...waiting.shift());
  running -= 1;
}

function add(files) {
  const added = [...files].map((file) => [file, make("article", {}, `${file.name}: waiting…`)]);
  find("#results").prepend(...added.map(([, card]) => card));
  waiting.push(...added);
  while (waiting.length && running < AT_ONCE) work();
}

find("input").onchange = ({ target }) => {
  add(target.files);
  target.value = ""; // or picking the same file again would be no change
};
document.ondragover = (event) => event.preventDefault();
document.ondrop = (event) => {
  event.preventDefault();
  add(event.dataTransfer.files);
};

find("#curl").textContent = `curl -F file=@image.jpg ${new URL("predict", location)}`;
const { classes, architecture } = await model;
find("#about").textContent = `${classes.length} classes, on ${architecture.name}`;
find("#classes").append(...classes.map((name) => make("li", { dir: "auto" }, name)));
