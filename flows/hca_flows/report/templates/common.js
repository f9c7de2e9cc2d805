"use strict";
const byId = (id) => document.getElementById(id);
const { review, titles, lowerIsBetter, differences } = JSON.parse(byId("data").textContent);

// Users' names only ever become text nodes.
function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

const formatted = (value) =>
  typeof value === "number" && !Number.isInteger(value) ? value.toFixed(3) : String(value ?? "none");
