// Shared helpers. Text enters the page only through `createElement`, as text nodes, so markup in a value is not parsed.

export const getElement = (id) => document.getElementById(id);

export function createElement(tag, properties = {}, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children.flat().filter((child) => child !== null && child !== undefined));
  return node;
}

export const createCell = (content, className = "") => createElement("td", { className }, content);

/** A heading is its text, or [text, class]. */
export function createTable(headings, rows) {
  const heading = (given) => {
    const [content, className = ""] = Array.isArray(given) ? given : [given];
    return createElement("th", { className }, content);
  };
  return createElement(
    "table",
    {},
    createElement("thead", {}, createElement("tr", {}, headings.map(heading))),
    createElement("tbody", {}, rows),
  );
}

export const createNote = (text, className = "faint") => createElement("pre", { className }, text);

/** Sends a request, and throws the server's message if it fails. */
export async function sendRequest(method, path, body, headers = {}) {
  const response = await fetch(`${location.origin}/api/v1/${path}`, {
    method,
    headers,
    body: body && JSON.stringify(body),
  });
  if (response.ok) return response;
  const { error } = await response.json();
  throw Object.assign(new Error(error.message), { status: response.status });
}

export async function callApi(method, path, body) {
  const response = await sendRequest(method, path, body);
  return response.status === 204 ? null : response.json();
}

export const quoteIdentifier = (name) => "`" + name.replaceAll("`", "``") + "`";

export const formatCount = (number) => Number(number).toLocaleString("en");

export function formatSize(bytes) {
  const power = Math.min(5, Math.floor(Math.log10(Math.max(bytes, 1)) / 3));
  return `${(bytes / 1000 ** power).toFixed(power ? 1 : 0)} ${["B", "kB", "MB", "GB", "TB", "PB"][power]}`;
}

export const formatDuration = (seconds) =>
  seconds < 1 ? `${(seconds * 1000).toFixed(0)} ms` : `${seconds.toFixed(1)} s`;

export const formatProgress = ({ rows_read, bytes_read }) =>
  bytes_read ? `${formatCount(rows_read)} rows, ${formatSize(bytes_read)}` : "";

/** Replaces a node's content only when the data differs, so that a refresh does not disturb a selection or a click. */
export function updateIfChanged(node, data, render) {
  const state = JSON.stringify(data);
  if (node.shownState !== state) node.replaceChildren(...[render(data)].flat());
  node.shownState = state;
}
