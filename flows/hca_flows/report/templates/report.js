"use strict";
const byId = (id) => document.getElementById(id);
const { gallery, titles, lowerIsBetter, differences } = JSON.parse(byId("data").textContent);
const PAGE_ROWS = 20;

// Names only ever become text nodes.
function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

function showDifferences() {
  const reference = byId("reference").value;
  const rows = Object.keys(differences).filter((method) => method !== reference).map((method) => {
    const cells = Object.keys(titles).map((name) => {
      const [difference, margin] = differences[method][reference][name];
      const isClear = margin !== null && Math.abs(difference) > margin;
      const isBetter = difference > 0 !== lowerIsBetter.includes(name);
      return element("td", { className: isClear ? (isBetter ? "good" : "bad") : "" },
        `${difference < 0 ? "−" : "+"}${Math.abs(difference).toFixed(3)} `,
        element("small", {}, margin === null ? "" : `± ${margin.toFixed(3)}`));
    });
    return element("tr", {}, element("th", {}, method), ...cells);
  });
  document.querySelector("#differences tbody").replaceChildren(...rows);
}

// Each order is a title, and a value that is lowest for the row to show first.
function orders() {
  const found = [];
  const scored = (value) => (row) => (row.scores ? value(row.scores) : Infinity);
  const ious = (scores) => scores.map((values) => values[0]);
  if (gallery.metrics.length && gallery.methods.length > 1) {
    found.push(["mean IoU, worst first", scored((scores) => ious(scores).reduce((a, b) => a + b))]);
    found.push(["difference in IoU, largest first",
      scored((scores) => Math.min(...ious(scores)) - Math.max(...ious(scores)))]);
  }
  gallery.methods.forEach((method, m) => gallery.metrics.forEach((name, n) => {
    const sign = lowerIsBetter.includes(name) ? -1 : 1;
    found.push([`${titles[name]} of ${method}, worst first`, scored((scores) => sign * scores[m][n])]);
  }));
  if (gallery.rating) found.push([`${gallery.rating}, lowest first`, (row) => row.rating]);
  return [...found, ["name", (row) => row.name]];
}

function figure(row, column) {
  const title = gallery.columns[column];
  const method = column - gallery.first_method;
  const step = method - gallery.methods.length;
  const scores = row.scores?.[method];
  const picture = row.pictures?.[column];
  if (!picture && !scores) return "";
  const text = scores ? `IoU ${scores[0].toFixed(2)} · MAE ${scores[1].toFixed(3)}` : "";
  return element("figure", { className: step < 0 ? "" : step ? "step" : "step first" },
    picture ? element("img", { src: picture, alt: title }) : "",
    element("figcaption", {}, step < 0 ? element("b", {}, title) : title, text));
}

const ORDERS = orders();
let listed = [];
let start = 0;

function showPage() {
  byId("rows").replaceChildren(...listed.slice(start, start + PAGE_ROWS).map((row) =>
    element("article", {},
      element("h3", {}, element("span", {}, row.name),
        element("small", {}, gallery.rating ? `${gallery.rating} ${row.rating.toFixed(2)}` : "")),
      element("div", { className: "strip" }, ...gallery.columns.map((_, column) => figure(row, column))))));
  const end = Math.min(start + PAGE_ROWS, listed.length);
  byId("position").textContent = `${Math.min(start + 1, end)}–${end} of ${listed.length}`;
  byId("previous").disabled = start === 0;
  byId("next").disabled = end === listed.length;
}

function list() {
  const value = ORDERS[byId("sort").selectedIndex][1];
  const wanted = byId("search").value.toLowerCase();
  const direction = byId("reverse").checked ? -1 : 1;
  const needsPictures = byId("pictured").checked && !wanted;
  listed = gallery.rows
    .filter((row) => (row.pictures || !needsPictures) && row.name.toLowerCase().includes(wanted))
    .map((row) => [value(row), row])
    .sort(([a], [b]) => direction * ((a > b) - (a < b)))
    .map(([, row]) => row);
  start = 0;
  showPage();
}

if (byId("reference")) {
  byId("reference").append(...Object.keys(differences).map((method) => new Option(method, method)));
  byId("reference").oninput = showDifferences;
  showDifferences();
}
const pictured = gallery.rows.filter((row) => row.pictures).length;
if (pictured < gallery.total) {
  byId("coverage").textContent = `To keep this page small, ${pictured} of ${gallery.total} images have `
    + "pictures: the worst, and a sample of the rest. report/images.parquet has every image.";
} else {
  byId("pictured").parentElement.hidden = true;
}
byId("sort").append(...ORDERS.map(([title]) => new Option(title)));
for (const id of ["sort", "reverse", "pictured", "search"]) byId(id).oninput = list;
byId("previous").onclick = () => { start -= PAGE_ROWS; showPage(); };
byId("next").onclick = () => { start += PAGE_ROWS; showPage(); };
list();
