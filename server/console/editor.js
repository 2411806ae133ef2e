// The editor, its schema tree and its results. All of a tab's statements run in one session.

import {
  callApi,
  createCell,
  createElement,
  createNote,
  createTable,
  formatCount,
  formatDuration,
  formatProgress,
  getElement,
  quoteIdentifier,
  sendRequest,
} from "./common.js";

const SHOWN_ROWS = 1000;
const NUMBER = /^(tinyint|smallint|int|bigint|float|double|decimal)/;
const sql = getElement("sql");
let running = null;
let lastQuery = null;

export async function show() {
  sql.focus();
  await Promise.all([getSessionId(), showTree()]);
}

/** Adds a statement to the editor and selects it, for the user to run. */
export function appendStatement(statement) {
  const before = sql.value.trim() ? sql.value.trimEnd().replace(/;?$/, ";\n\n") : "";
  sql.value = `${before}${statement};`;
  sql.setSelectionRange(before.length, sql.value.length);
  location.hash = "editor";
  sql.focus();
}

/** The id of this tab's session, which is opened again if it has expired. */
async function getSessionId() {
  const open = (error) => (error.status === 404 ? callApi("POST", "sessions") : Promise.reject(error));
  const info = await (sessionStorage.session
    ? callApi("GET", `sessions/${sessionStorage.session}`).catch(open)
    : callApi("POST", "sessions"));
  getElement("database").textContent = info.database;
  return (sessionStorage.session = info.id);
}

/** Splits a script at the semicolons outside quotes and comments, by the shell's rules. */
function splitStatements(text) {
  const statements = [{ text: "", hasCode: false, isRaw: false }];
  const sqlToken = /'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*"|`[^`]*`|--[^\n]*|\/\*.*?\*\/|\w+|\s+|./sy;
  // In SET, DFS and ADD, a quote inside a word, or one that is still open at a line's final semicolon, is plain text.
  const rawToken = /(?<!\w)(['"`])(?:(?:(?!\1)[^\n])*\1|(?![^\n]*;\s*$).*?\1)|--[^\n]*|\w+|\s+|./msy;
  const hashComment = /(?<=^[ \t]*)#[^\n]*/my;
  for (let offset = 0; offset < text.length;) {
    const statement = statements.at(-1);
    const matchToken = (pattern) => Object.assign(pattern, { lastIndex: offset }).exec(text)?.[0];
    const comment = text[offset] === "#" && matchToken(hashComment);
    const token = comment || matchToken(statement.isRaw ? rawToken : sqlToken);
    offset += token.length;
    if (token === ";") {
      statements.push({ text: "", hasCode: false, isRaw: false });
    } else if (!comment) {
      statement.text += token;
      statement.isRaw ||= !statement.hasCode && /^(set|dfs|add)$/i.test(token);
      statement.hasCode ||= !/^(\s*$|--|\/\*)/.test(token);
    }
  }
  return statements.filter((statement) => statement.hasCode).map((statement) => statement.text.trim());
}

async function runAll() {
  if (getElement("run").disabled) return;
  sessionStorage.sql = sql.value;
  getElement("run").disabled = getElement("download").disabled = true;
  getElement("progress").hidden = getElement("cancel").disabled = false;
  try {
    const id = await getSessionId();
    for (const statement of splitStatements(sql.value.slice(sql.selectionStart, sql.selectionEnd) || sql.value)) {
      await runStatement(id, statement);
    }
  } catch (error) {
    getElement("status").textContent = "";
    getElement("result").replaceChildren(createNote(error.message, "error"));
    lastQuery = null;
  }
  getElement("run").disabled = false;
  getElement("progress").hidden = getElement("cancel").disabled = true;
  getElement("download").disabled = !lastQuery;
  await show();
}

async function runStatement(session, statement) {
  let operation = await callApi("POST", "operations", { sql: statement, session });
  running = `operations/${operation.id}`;
  try {
    while (operation.state === "running") {
      const { bytes_read, total_bytes } = operation.progress;
      if (total_bytes) getElement("progress").value = bytes_read / total_bytes;
      else getElement("progress").removeAttribute("value");
      getElement("status").textContent = `${formatDuration(operation.seconds)}  ${formatProgress(operation.progress)}`;
      operation = await callApi("GET", `${running}?wait_millis=250`);
    }
    if (operation.error) throw new Error(operation.error.message);
    const summary = operation.columns ? await showRows() : showLog(operation);
    const read = formatProgress(operation.progress);
    getElement("status").textContent = `${summary} in ${formatDuration(operation.seconds)}${read && `; read ${read}`}`;
    // A download runs the statement again, so it is offered only for those that change nothing.
    lastQuery =
      operation.columns && !/^(\s|--.*|\/\*[^]*?\*\/)*(dfs|explain\s+analyze)\b/i.test(statement) ? statement : null;
  } finally {
    await callApi("DELETE", running);
    running = null;
  }
}

async function showRows() {
  const { columns, rows } = await callApi("GET", `${running}/rows?as_text=true&limit=${SHOWN_ROWS + 1}`);
  const classes = columns.map((column) => (NUMBER.test(column.type) ? "number" : ""));
  const headings = columns.map(({ name, type }, index) => [[name, createElement("small", {}, type)], classes[index]]);
  const value = (text, index) =>
    text === null ? createCell("NULL", `null ${classes[index]}`) : createCell(text, classes[index]);
  getElement("result").replaceChildren(
    createTable(
      headings,
      rows.slice(0, SHOWN_ROWS).map((row) => createElement("tr", {}, row.map(value))),
    ),
  );
  return rows.length > SHOWN_ROWS
    ? `The first ${formatCount(SHOWN_ROWS)} rows`
    : `${formatCount(rows.length)} row${rows.length === 1 ? "" : "s"}`;
}

function showLog({ log, modified_rows }) {
  getElement("result").replaceChildren(createNote(log.join("\n")));
  return modified_rows === null ? "Done" : `Wrote ${formatCount(modified_rows)} rows`;
}

async function downloadResult() {
  const body = { sql: lastQuery, session: await getSessionId() };
  const response = await sendRequest("POST", "query?spreadsheet=true", body, { Accept: "text/csv" });
  // The byte-order mark tells a spreadsheet that this is UTF-8.
  const href = URL.createObjectURL(new Blob(["\ufeff", await response.blob()], { type: "text/csv" }));
  createElement("a", { href, download: "result.csv" }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

const openPaths = new Set(["databases/default/tables"]);

/** A node of the tree, whose children are fetched from `path` when it is open. */
async function createTreeNode(path, label, children) {
  const node = createElement("details", { open: openPaths.has(path) }, createElement("summary", {}, label));
  const fill = async () =>
    node.replaceChildren(node.firstChild, ...(await Promise.all(children(await callApi("GET", path)))));
  if (node.open) await fill();
  node.ontoggle = () => {
    if (node.open && !openPaths.has(path)) fill();
    openPaths[node.open ? "add" : "delete"](path);
  };
  return node;
}

async function showTree() {
  const column = ({ name, type, comment }) =>
    createElement(
      "div",
      { className: "column", title: comment ?? type },
      name,
      createElement("span", { className: "faint" }, type),
    );
  const database = ({ name: database }) => {
    const path = `databases/${encodeURIComponent(database)}/tables`;
    const entry = ({ name }) => {
      const onclick = () => {
        appendStatement(`SELECT * FROM ${quoteIdentifier(database)}.${quoteIdentifier(name)} LIMIT 100`);
        runAll();
      };
      const label = [name, createElement("button", { className: "link", onclick }, "preview")];
      return createTreeNode(`${path}/${encodeURIComponent(name)}`, label, (info) =>
        [...info.columns, ...info.partition_keys].map(column),
      );
    };
    return createTreeNode(path, createElement("strong", {}, database), (tables) => tables.map(entry));
  };
  getElement("tree").replaceChildren(...(await Promise.all((await callApi("GET", "databases")).map(database))));
}

sql.value = sessionStorage.sql ?? "";
sql.onkeydown = (event) => {
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) {
    event.preventDefault();
    runAll();
  }
};
getElement("run").onclick = runAll;
getElement("cancel").onclick = () => running && callApi("POST", `${running}/cancel`);
getElement("download").onclick = downloadResult;
