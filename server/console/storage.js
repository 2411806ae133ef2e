// SHOW STORAGE as a chart: size, format, codec and small files by table and by partition.

import {
  callApi,
  createCell,
  createElement,
  createNote,
  createTable,
  formatCount,
  formatSize,
  getElement,
  quoteIdentifier,
} from "./common.js";
import { appendStatement } from "./editor.js";

const SHOWN_ENTRIES = 500;
const choice = getElement("storage-database");

export async function show() {
  const chosen = choice.value || "default";
  const databases = await callApi("GET", "databases");
  choice.replaceChildren(...databases.map(({ name }) => createElement("option", { selected: name === chosen }, name)));
  await renderChart();
}

/** Charts one table's partitions, or without a table all of the database's tables. */
async function renderChart(tableName) {
  const sql = `SHOW STORAGE ${tableName ? quoteIdentifier(tableName) : ""}`;
  const { columns, rows } = await callApi("POST", "query", { sql, database: choice.value });
  const entries = rows.map((row) => Object.fromEntries(columns.map(({ name }, index) => [name, row[index]])));
  entries.sort((a, b) => b.bytes - a.bytes);

  const total = (key) => entries.reduce((sum, entry) => sum + entry[key], 0);
  const largest =
    entries.length > SHOWN_ENTRIES ? `; the largest ${SHOWN_ENTRIES} of ${formatCount(entries.length)} are shown` : "";
  const summary = `${formatSize(total("bytes"))} in ${formatCount(total("files"))} files, ${formatCount(total("small_files"))} of them small${largest}`;
  getElement("storage-summary").textContent = tableName ? `${tableName}: ${summary}` : summary;
  getElement("storage-back").hidden = !tableName;
  const formats = [...new Set(entries.map(({ format }) => format).filter(Boolean))];
  getElement("storage-legend").replaceChildren(
    ...formats.flatMap((format) => [setFormatColor(createElement("span", { className: "swatch" }), format), format]),
  );

  const numbers = ["Size", "Rows", "Files", "Small"].map((name) => [name, "number"]);
  const headings = [tableName ? "Partition" : "Table", "", ...numbers, "Format", "Codec", ""];
  const shown = entries.slice(0, SHOWN_ENTRIES).map((entry) => renderRow(entry, entries[0].bytes, !tableName));
  getElement("storage-chart").replaceChildren(
    entries.length ? createTable(headings, shown) : createNote("There is nothing here."),
  );
}

function setFormatColor(node, format) {
  node.dataset.format = format;
  return node;
}

function renderRow(
  { table_name, partition, files, bytes, rows, format, codec, small_files, advice },
  maxBytes,
  isTable,
) {
  const bar = setFormatColor(createElement("div"), format);
  bar.style.width = `${(100 * bytes) / Math.max(maxBytes, 1)}%`;
  const link = createElement("button", { className: "link", onclick: () => renderChart(table_name) }, table_name);
  return createElement(
    "tr",
    {},
    createCell(isTable ? link : (partition ?? table_name)),
    createCell(bar, "size"),
    createCell(formatSize(bytes), "number"),
    createCell(rows === null ? "" : formatCount(rows), "number"),
    createCell(formatCount(files), "number"),
    createCell(formatCount(small_files), advice ? "number warning" : "number"),
    createCell(format),
    createCell(codec),
    createCell(
      advice ? createElement("button", { title: advice, onclick: () => appendStatement(advice) }, "Compact…") : null,
    ),
  );
}

choice.onchange = getElement("storage-back").onclick = () => renderChart();
