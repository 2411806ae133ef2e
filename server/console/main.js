// Shows the page that the address names, and refreshes the live ones.

import { getElement } from "./common.js";
import * as editor from "./editor.js";
import * as queries from "./queries.js";
import * as sessions from "./sessions.js";
import * as storage from "./storage.js";

const pages = { editor, queries, sessions, storage };
const getCurrentPage = () => (Object.hasOwn(pages, location.hash.slice(1)) ? location.hash.slice(1) : "editor");

async function refresh() {
  await pages[getCurrentPage()].show();
  getElement("notice").textContent = "";
}

function navigate() {
  for (const name of Object.keys(pages)) {
    getElement(name).hidden = name !== getCurrentPage();
    document.querySelector(`nav a[href="#${name}"]`).ariaCurrent = name === getCurrentPage() ? "page" : null;
  }
  refresh();
}

addEventListener("hashchange", navigate);
addEventListener("unhandledrejection", (event) => (getElement("notice").textContent = event.reason.message));
setInterval(() => pages[getCurrentPage()].isLive && !document.hidden && refresh(), 1000);
navigate();
