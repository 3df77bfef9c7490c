// Helpers for every page. Text enters a page only as text nodes.
"use strict";

const SVG_TAGS = new Set(["svg", "g", "rect", "path", "text", "title"]);

// A function in `attributes` is an event listener. Children that are null or false are skipped.
function createElement(tag, attributes = {}, ...children) {
  const element = SVG_TAGS.has(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name, value);
    else element.setAttribute(name, value);
  }
  return setChildren(element, children);
}

function setChildren(element, ...children) {
  element.replaceChildren();
  for (const child of children.flat(Infinity)) if (child != null && child !== false) element.append(child);
  return element;
}

const createNote = (...children) => createElement("p", { class: "note" }, children);
const formatSigned = (value) => (value <= -0.005 ? "−" : value >= 0.005 ? "+" : "") + Math.abs(value).toFixed(2);
const formatCount = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
const formatList = (words) => new Intl.ListFormat("en-GB").format(words);
const truncateText = (text, length) => (text.length > length ? `${text.slice(0, length - 1)}…` : text);
