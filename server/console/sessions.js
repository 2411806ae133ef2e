// Open sessions, and the settings that each has changed.

import { callApi, createCell, createElement, createNote, createTable, getElement, updateIfChanged } from "./common.js";

export const isLive = true;

export async function show() {
  const headings = ["User", "From", "Database", "Opened", ["Idle", "number"], ["Operations", "number"], "Settings"];
  const sessions = (await callApi("GET", "sessions")).map((session) => ({
    ...session,
    idle_seconds: Math.floor(session.idle_seconds / 60) * 60,
  }));
  updateIfChanged(getElement("session-list"), sessions, () =>
    sessions.length ? createTable(headings, sessions.map(renderRow)) : createNote("No session is open."),
  );
}

function renderRow({ user, address, database, opened, idle_seconds, open_operations, settings }) {
  return createElement(
    "tr",
    {},
    createCell(user),
    createCell(address),
    createCell(database),
    createCell(new Date(opened).toLocaleString()),
    createCell(`${idle_seconds / 60} min`, "number"),
    createCell(String(open_operations), "number"),
    createCell(
      Object.entries(settings).map(([key, value]) => createElement("div", {}, `${key}=${value}`)),
      "code",
    ),
  );
}
