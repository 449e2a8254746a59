// The parts that pages are made of.

import { h, redraw } from "./dom.js";
import { capitalised, count } from "./format.js";

/** @import { Poller, Status } from "./api.js" */
/** @import { Child, Children } from "./dom.js" */

/** @typedef {{title: string, pollers: Poller<unknown>[], view: (status: Status, isOffline: boolean) => Child}} Page */
/** @typedef {"good" | "warn" | "bad" | "busy" | "ask" | "idle" | "plain"} Tone */
/** @template Row @typedef {{title: string, style?: string, cell: (row: Row) => Child}} Column */

const ICONS = {
  overview: "M3 12h4l3-8 4 16 3-8h4",
  tasks: "M3 6l2 2 3-4M3 16l2 2 3-4M12 7h9M12 17h9",
  nodes: "M4 4h16v6H4zM4 14h16v6H4zM8 7h.01M8 17h.01",
  workers: "M6 6h12v12H6zM10 10h4v4h-4zM9 3v3M15 3v3M9 18v3M15 18v3M3 9h3M3 15h3M18 9h3M18 15h3",
  servers: "M9 3v5M15 3v5M6 8h12v4a6 6 0 01-12 0zM12 18v3",
  tools: "M12 3l8 4.5v9L12 21l-8-4.5v-9zM4 7.5l8 4.5 8-4.5M12 12v9",
  tenants: "M9 4a4 4 0 100 8 4 4 0 000-8M2 21c0-7 14-7 14 0M17 5c3 1 3 5 0 6M19 16c2 1 3 3 3 5",
  search: "M11 4a7 7 0 100 14 7 7 0 000-14M16 16l5 5",
  theme: "M20 14.5A8.5 8.5 0 119.5 4 7 7 0 0020 14.5",
  leave: "M10 4H5v16h5M15 8l4 4-4 4M9 12h10",
  copy: "M9 9h11v11H9zM5 15H4V4h11v1",
  check: "M5 12l5 5 9-10",
  good: "M12 3a9 9 0 100 18 9 9 0 000-18M8 12l3 3 5-6",
  warn: "M12 4l10 16H2zM12 10v4M12 17h.01",
  bad: "M12 3a9 9 0 100 18 9 9 0 000-18M9 9l6 6M15 9l-6 6",
  busy: "M12 3a9 9 0 100 18 9 9 0 000-18M10 8.5v7l5.5-3.5z",
  ask: "M4 4h16v12H10l-5 4v-4H4zM8 10h.01M12 10h.01M16 10h.01",
  idle: "M12 3a9 9 0 100 18 9 9 0 000-18M12 7v5l3 2",
  plain: "M12 3a9 9 0 100 18 9 9 0 000-18M8 12h8",
};
const COPIED_FOR_MS = 1500;

/** @typedef {keyof typeof ICONS} Icon */

/** @type {string | undefined} */
let copied;

/** @param {string} path @param {Record<string, string>} query Empty values are left out. */
export function href(path, query = {}) {
  const search = new URLSearchParams(Object.entries(query).filter(([, value]) => value)).toString();
  return `#/${path}${search && "?"}${search}`;
}

/** @param {string} target @param {Children} label */
export const link = (target, ...label) => h("a", { href: target }, label);

/** @param {Child} text */
export const muted = (text) => h("span.muted", {}, text);

/** @param {string} text */
export const code = (text) => h("code", {}, text);

/** @param {Icon} name */
export function icon(name) {
  return h("svg.icon", { viewBox: "0 0 24 24", "aria-hidden": "true" }, h("path", { d: ICONS[name] }));
}

/** @param {Tone} tone @param {string} name Such as "input_required". */
export function badge(tone, name) {
  return h(`span.badge.${tone}`, {}, capitalised(name.replaceAll("_", " ")));
}

/** @param {Child} title @param {Child} summary @param {Children} actions */
export function heading(title, summary, ...actions) {
  const titles = h("div", {}, h("h1", {}, title), h("p.muted", {}, summary));
  return h("header.heading", {}, titles, h("div.actions", {}, actions));
}

/** @param {string} title @param {Child} aside @param {Children} content */
export function card(title, aside, ...content) {
  return h("section.card", { "aria-label": title }, h("header", {}, h("h2", {}, title), aside), content);
}

/** @param {Tone} tone @param {Child} title @param {Children} content */
export function notice(tone, title, ...content) {
  const role = tone === "bad" ? "alert" : null;
  return h(`div.notice.${tone}`, { role }, icon(tone), h("div", {}, h("strong", {}, title), content));
}

/** @param {Icon} picture @param {string} title @param {Child} advice @param {string} [command] */
export function empty(picture, title, advice, command) {
  const example = command && h("div.command", {}, code(command), copyButton("the command", command));
  return h("div.empty", {}, icon(picture), h("strong", {}, title), h("p", {}, advice), example);
}

/** @param {Poller<unknown>} poller */
export function errorNotice({ error }) {
  // If the node does not answer at all, one notice at the top of the page says so.
  return error?.status ? notice("warn", "This could not be loaded", h("p", {}, error.message)) : null;
}

/**
 * Shows a poller's value, below an error notice if the last poll failed.
 * @template T
 * @param {Poller<T>} poller
 * @param {(value: T) => Child} view
 * @returns {Children}
 */
export function loaded(poller, view) {
  const { value } = poller;
  const problem = errorNotice(poller);
  return [problem, value === undefined ? !problem && h("p.loading", {}, "Loading…") : view(value)];
}

/**
 * @template Row
 * @param {Column<Row>[]} columns
 * @param {Row[]} rows
 * @param {(row: Row) => string} keyOf
 */
export function table(columns, rows, keyOf) {
  const titles = columns.map(({ title, style = "" }) => h(`th${style}`, { scope: "col" }, title));
  const line = (/** @type {Row} */ row) => columns.map(({ cell, style = "" }) => h(`td${style}`, {}, cell(row)));
  const lines = rows.map((row) => h("tr", { key: keyOf(row) }, line(row)));
  return h("div.scrolls", {}, h("table", {}, h("thead", {}, h("tr", {}, titles)), h("tbody", {}, lines)));
}

/** @param {Tone} tone @param {number} share From 0 to 1. */
export function bar(tone, share) {
  const width = `${(Math.max(0, Math.min(share, 1)) * 100).toFixed(1)}%`;
  return h(`svg.bar.${tone}`, { "aria-hidden": "true" }, h("rect", { width, height: "100%" }));
}

/** @param {number} used @param {number} limit Zero means no limit. */
export function usage(used, limit, format = count) {
  const share = limit ? used / limit : 0;
  const tone = share >= 1 ? "bad" : share >= 0.8 ? "warn" : "busy";
  const figures = h("span", {}, format(used), muted(limit ? ` of ${format(limit)}` : ", no limit"));
  return h("div.usage", {}, figures, limit > 0 && bar(tone, share));
}

/** @param {string} what @param {string} text */
export function copyButton(what, text) {
  const mark = (/** @type {string | undefined} */ value) => {
    copied = value;
    redraw();
  };
  const onclick = async () => {
    await navigator.clipboard.writeText(text);
    mark(text);
    setTimeout(() => mark(undefined), COPIED_FOR_MS);
  };
  const attributes = { type: "button", title: `Copy ${what}`, "aria-label": `Copy ${what}`, onclick };
  // Browsers offer the clipboard only over HTTPS or on loopback.
  return isSecureContext && h("button.quiet", attributes, icon(copied === text ? "check" : "copy"));
}
