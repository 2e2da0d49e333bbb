const all = (selector, within = document) => [...within.querySelectorAll(selector)];
const make = (tag, properties) => Object.assign(document.createElement(tag), properties);

// The images of one cell of the confusion matrix.
function choose(id) {
  for (const button of all("[data-cell]")) button.ariaPressed = button.dataset.cell === id;
  for (const cell of all(".cell")) cell.hidden = cell.id !== id;
}
for (const button of all("[data-cell]")) {
  (button.closest(".list tr") ?? button).onclick = () => {
    choose(button.dataset.cell);
    document.getElementById(button.dataset.cell).scrollIntoView({ block: "nearest" });
  };
}
for (const link of all('a[href^="#cell-"]')) link.onclick = () => choose(link.hash.slice(1));
choose(document.querySelector("#confusion")?.dataset.first);

// The large view.
const about = (image) => [image.closest(".cell")?.querySelector("h3").textContent.split(/:\s*\n/)[0], image.alt].filter(Boolean).join(", ");
const large = document.querySelector("#large");
let current = null;
function enlarge(image) {
  if (!image) return;
  current = image;
  large.querySelector("div").replaceChildren(make("img", { src: image.src, alt: "" }));
  large.querySelector("b").textContent = about(image);
  large.querySelector("code").textContent = image.title;
  large.open || large.showModal();
}
for (const image of all("main img")) {
  Object.assign(image, { tabIndex: 0, role: "button", onclick: () => enlarge(image) });
  image.onkeydown = (event) => event.key === "Enter" && (event.preventDefault(), enlarge(image));
}
function step(by) {
  const images = all("img", current.closest(".gallery"));
  enlarge(images[images.indexOf(current) + by]);
}
large.onkeydown = ({ key }) => step({ ArrowLeft: -1, ArrowRight: 1 }[key]);
for (const button of all("[value]", large)) button.onclick = () => step(Number(button.value));

// Sorting a table by a column.
const cellText = (cell) => cell.textContent.trim().replace(/\s+/g, " ");
const numberIn = (text) => (/^[-+]?[\d,.]+(e[-+]\d+)?(%|\s|$)/.test(text) ? parseFloat(text.replaceAll(",", "")) : NaN);
const compare = (a, b) => numberIn(a) - numberIn(b) || a.localeCompare(b, undefined, { numeric: true });
for (const heading of all("table.list thead th")) {
  const body = heading.closest("table").tBodies[0];
  const sort = () => {
    const sign = heading.ariaSort === "ascending" ? -1 : 1;
    for (const other of heading.parentElement.cells) other.ariaSort = null;
    heading.ariaSort = sign > 0 ? "ascending" : "descending";
    const text = (row) => cellText(row.cells[heading.cellIndex]);
    body.append(...[...body.rows].sort((a, b) => sign * compare(text(a), text(b))));
  };
  heading.replaceChildren(make("button", { textContent: heading.textContent, onclick: sort }));
}

// Copying a list, and saving it. An apostrophe keeps a spreadsheet from running text as a formula.
function rowsOf(list) {
  if (list.rows) {
    const hasRange = [...list.tBodies[0].rows[0].cells].map((cell) => cell.querySelector("small"));
    const split = (cell) => {
      if (!hasRange[cell.cellIndex]) return cellText(cell);
      return cell.tagName === "TH" ? [cellText(cell), "95% interval"] : [cellText(cell.firstChild), cell.querySelector("small")?.textContent ?? ""];
    };
    return [...list.rows].map((row) => [...row.cells].flatMap(split));
  }
  return [["path", "about"], ...new Map(all("img", list).map((image) => [image.title, about(image)]))];
}
function asText(list, separator) {
  const guarded = (text) => (/^[-+=@]/.test(text) && !/^[-+][\d.]+$/.test(text) ? `'${text}` : text);
  const quoted = (text) => (/["\t\r\n,;]/.test(text) ? `"${text.replaceAll('"', '""')}"` : text);
  return rowsOf(list).map((row) => row.map(guarded).map(quoted).join(separator) + "\r\n").join("");
}
for (const [number, list] of all("table.list:has(thead):has(tbody tr), table.matrix, .gallery:has(img):not(.batch, .plain)").entries()) {
  const copy = make("button", { textContent: "Copy" });
  copy.onclick = async () => {
    await navigator.clipboard.writeText(asText(list, "\t"));
    copy.textContent = "Copied";
    setTimeout(() => (copy.textContent = "Copy"), 1500);
  };
  const save = make("button", { textContent: "Save as CSV" });
  save.onclick = () => {
    const href = URL.createObjectURL(new Blob(["\ufeff", asText(list, ",")], { type: "text/csv" }));
    make("a", { href, download: `${list.closest("section").id}-${number + 1}.csv` }).click();
  };
  const tools = make("div", { className: "tools" });
  tools.append(copy, save);
  (list.closest(".scroll") ?? list).after(tools);
}
