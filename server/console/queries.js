// Running and recent statements, with each one's log, plan and operator metrics.

import {
  callApi,
  createCell,
  createElement,
  createNote,
  createTable,
  formatDuration,
  formatProgress,
  getElement,
  updateIfChanged,
} from "./common.js";

export const isLive = true;
let selected = null;

export async function show() {
  const operations = await callApi("GET", "operations");
  operations.sort((a, b) => b.active - a.active);
  if (!operations.some(({ id }) => id === selected)) selected = null;
  const headings = ["State", "Started", "User", "Statement", ["Time", "number"], "Read", ""];
  const render = () =>
    operations.length ? createTable(headings, operations.map(renderRow)) : createNote("No statement has run yet.");
  updateIfChanged(getElement("query-list"), [operations, selected], render);
  getElement("query-detail").hidden = !selected;
  if (selected)
    updateIfChanged(getElement("query-detail"), await callApi("GET", `operations/${selected}`), renderDetail);
}

function renderRow({ id, state, active, started, user, sql, seconds, progress }) {
  const shownState = active && state === "finished" ? "streaming" : state;
  const bar =
    active && progress.total_bytes
      ? createElement("progress", { value: progress.bytes_read / progress.total_bytes })
      : null;
  const cancel = (event) => {
    event.stopPropagation();
    callApi("POST", `operations/${id}/cancel`).then(show);
  };
  const onclick = () => {
    selected = selected === id ? null : id;
    show();
  };
  return createElement(
    "tr",
    { className: id === selected ? "selectable selected" : "selectable", onclick },
    createCell(createElement("span", { className: `chip ${shownState}` }, shownState.replace("_", " "))),
    createCell(new Date(started).toLocaleTimeString()),
    createCell(user),
    createCell(sql.slice(0, 300), "code"),
    createCell(formatDuration(seconds), "number"),
    createCell([bar, " ", formatProgress(progress)]),
    createCell(active ? createElement("button", { onclick: cancel }, "Cancel") : null),
  );
}

function renderDetail({ sql, error, log, plan }) {
  const renderSection = (title, text, className = "") =>
    text ? [createElement("h3", {}, title), createNote(text, className)] : [];
  return [
    ...renderSection("Statement", sql),
    ...renderSection("Error", error?.message, "error"),
    ...renderSection("Log", log.join("\n")),
    ...renderSection("Plan and operator metrics", plan),
  ];
}
