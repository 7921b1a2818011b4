// Replies are drawn a page at a time, and always as text nodes.
"use strict";
const PAGE = 20;
const byId = (id) => document.getElementById(id);
const { sources, systems } = JSON.parse(byId("data").textContent);
const context = sources && { name: "source", lines: sources, shown: true };
const fields = context ? [context, ...systems] : systems;
let searched = [];
let pattern = null;
let matches = [];

function element(tag, className, ...children) {
  const node = document.createElement(tag);
  node.className = className;
  node.append(...children);
  return node;
}

function lineOf(field, line, tag) {
  const text = field.lines[line];
  if (!text.trim()) return element(tag, "note", "(empty)");
  const parts = pattern && searched.includes(field) ? text.split(pattern) : [text];
  const node = element(tag, "", ...parts.map((part, i) => (i % 2 ? element("mark", "", part) : part)));
  node.dir = "auto";
  return node;
}

const nameOf = (system) => element("span", `name ${system.colour}`, system.name);

function card(line) {
  const heading = element("h3", "", element("span", "note", `${line + 1}`));
  if (context) heading.append(lineOf(context, line, "span"));
  const replies = systems
    .filter((system) => system.shown)
    .map((system) => element("div", "", nameOf(system), lineOf(system, line, "p")));
  return element("article", "card", heading, element("div", "side-by-side", ...replies));
}

function showMore() {
  const list = byId("list");
  list.append(...matches.slice(list.children.length, list.children.length + PAGE).map(card));
  byId("more").hidden = list.children.length >= matches.length;
}

function filter() {
  const query = byId("filter").value.trim().replace(/[.*+?^${}()|[\]\\]/g, "\\$&");
  const chosen = fields[byId("field").value];
  pattern = query ? new RegExp(`(${query})`, "i") : null;
  searched = chosen ? [chosen] : fields.filter((field) => field.shown);
  const all = [...systems[0].lines.keys()];
  matches = all.filter((line) => !pattern || searched.some((field) => pattern.test(field.lines[line])));
  byId("count").textContent = `${matches.length.toLocaleString("en")} of ${all.length.toLocaleString("en")} lines`;
  byId("list").replaceChildren();
  showMore();
}

fields.forEach((field, i) => byId("field").add(new Option(`in ${field.name}`, i)));
for (const system of systems) {
  const box = element("input", "");
  box.type = "checkbox";
  box.checked = system.shown = true;
  box.addEventListener("change", () => {
    system.shown = box.checked;
    filter();
  });
  byId("toggles").append(element("label", "", box, nameOf(system)));
}
byId("filter").addEventListener("input", filter);
byId("field").addEventListener("change", filter);
byId("more").addEventListener("click", showMore);
filter();
