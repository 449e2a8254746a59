// Searching for tasks, and the tables that list them.

import { POLL_INTERVAL_MS, Poller, get, hasEnded, now } from "./api.js";
import { h, isInUse } from "./dom.js";
import { ago, dateTime, duration, percent } from "./format.js";
import { badge, bar, empty, heading, href, link, loaded, muted, table } from "./widgets.js";

/** @import { Access, Query, State, Status, Task, TaskList } from "./api.js" */
/** @import { Column, Page, Tone } from "./widgets.js" */

/** @type {Record<State, Tone>} */
export const STATE_TONES = {
  queued: "warn",
  running: "busy",
  waiting: "idle",
  input_required: "ask",
  completed: "good",
  failed: "bad",
  cancelled: "plain",
};
const STATES = /** @type {State[]} */ (Object.keys(STATE_TONES));
const MINUTE_MS = 60_000;
const AGES = [
  { name: "", label: "Any age", filter: {} },
  { name: "under-5m", label: "Under 5 minutes", filter: { max_age_ms: 5 * MINUTE_MS } },
  { name: "under-1h", label: "Under an hour", filter: { max_age_ms: 60 * MINUTE_MS } },
  { name: "under-1d", label: "Under a day", filter: { max_age_ms: 1440 * MINUTE_MS } },
  { name: "over-1m", label: "Over a minute", filter: { min_age_ms: MINUTE_MS } },
  { name: "over-1h", label: "Over an hour", filter: { min_age_ms: 60 * MINUTE_MS } },
  { name: "over-1d", label: "Over a day", filter: { min_age_ms: 1440 * MINUTE_MS } },
];
/** An id starts with a timestamp, so only its last characters tell tasks apart. */
const SHORT_ID_LENGTH = 8;

/** A live search whose rows keep their places while the user points at them, selects text or tabs through them. */
export class TaskSearch {
  isFrozen = false;
  /** Another page has been asked for, and the old one is still shown. */
  isTurning = false;
  #filter;

  /** @param {string} name @param {Query} filter @param {() => boolean} isWanted Polling stops when this is false. */
  constructor(name, filter, isWanted = () => true) {
    this.elementId = `${name}-tasks`;
    this.#filter = filter;
    /** @type {(signal: AbortSignal) => Promise<TaskList>} */
    const load = async (signal) => this.#keepRowsInPlace(await get("tasks", this.#filter, signal));
    this.poller = new Poller(load, POLL_INTERVAL_MS, isWanted);
  }

  /** @param {string} pageToken */
  turnTo(pageToken) {
    this.#filter = { ...this.#filter, page_token: pageToken };
    this.isTurning = true;
    this.poller.restart();
  }

  /** @param {TaskList} found */
  #keepRowsInPlace(found) {
    const shown = this.poller.value;
    this.isFrozen = !this.isTurning && isInUse(document.querySelector(`#${this.elementId} tbody`));
    this.isTurning = false;
    if (!shown || !this.isFrozen) return found;
    return { ...shown, tasks: shown.tasks.map((old) => found.tasks.find((task) => task.id === old.id) ?? old) };
  }

  /** @param {Column<Task>[]} columns */
  table(columns) {
    return h("div", { id: this.elementId }, table(columns, this.poller.value?.tasks ?? [], (task) => task.id));
  }
}

/** @param {string} id */
export const taskHref = (id) => href(`tasks/${encodeURIComponent(id)}`);

/** @param {string} id */
export function taskLink(id) {
  return h("a.id", { href: taskHref(id), title: id }, `…${id.slice(-SHORT_ID_LENGTH)}`);
}

/** @param {Task} task */
export const stateBadge = ({ state }) => badge(STATE_TONES[state], state);

/** How far a live task has come, from 0 to 1, if its tool reports that. @param {Task} task */
export function progressFraction(task) {
  return hasEnded(task) || task.progress === null || !task.total ? null : task.progress / task.total;
}

/** @param {Task} task */
export function lifetime(task) {
  const ageMs = now() - task.created_at_ms;
  if (hasEnded(task)) return duration(task.updated_at_ms - task.created_at_ms);
  return ageMs < 1000 ? "under 1 s" : duration(ageMs - (ageMs % 1000));
}

/** @param {Task} task */
function status(task) {
  const share = progressFraction(task);
  const progress = share !== null && h("span.progress", { title: percent(share) }, bar("busy", share));
  return [progress, h("span", { title: task.message }, task.message)];
}

/** @satisfies {Record<string, Column<Task>>} */
const COLUMNS = {
  id: { title: "Task", cell: (task) => taskLink(task.id) },
  state: { title: "State", cell: stateBadge },
  tool: { title: "Tool", style: ".name", cell: ({ tool }) => h("b", { title: tool }, tool) },
  server: { title: "Server", style: ".name", cell: ({ server }) => h("span", { title: server }, server) },
  tenant: { title: "Tenant", style: ".name", cell: ({ tenant }) => tenant || muted("anonymous") },
  status: { title: "Status", style: ".fills", cell: status },
  lifetime: { title: "Duration", style: ".number", cell: lifetime },
  created: {
    title: "Created",
    style: ".number",
    cell: ({ created_at_ms }) => h("span.muted", { title: dateTime(created_at_ms) }, ago(now() - created_at_ms)),
  },
};

/** @param {TaskSearch} search */
export function briefTaskTable(search) {
  return search.table([COLUMNS.id, COLUMNS.tool, COLUMNS.status, COLUMNS.created]);
}

/** @param {TaskSearch} search */
export function childTaskTable(search) {
  return search.table([COLUMNS.id, COLUMNS.state, COLUMNS.tool, COLUMNS.status, COLUMNS.lifetime]);
}

/** @param {Record<string, string>} chosen @param {Status} status */
function filterForm(chosen, { tools, workers, access }) {
  const apply = (/** @type {Event & {currentTarget: HTMLFormElement}} */ event) => {
    event.preventDefault();
    const form = new FormData(event.currentTarget);
    const values = Object.keys(chosen).map((name) => [name, form.getAll(name).join(",").trim()]);
    location.hash = href("tasks", Object.fromEntries(values));
  };
  const toggles = STATES.map((state) => {
    const checked = chosen.state.split(",").includes(state);
    const box = h("input", { type: "checkbox", name: "state", value: state, checked });
    return h("label.toggle", {}, box, badge(STATE_TONES[state], state));
  });
  /** @type {(name: string, label: string, list?: string) => import("./dom.js").View} */
  const field = (name, label, list) =>
    h("input", { name, list, value: chosen[name], placeholder: label, "aria-label": label, autocomplete: "off" });
  const suggestions = (/** @type {string} */ id, /** @type {string[]} */ names) =>
    h("datalist", { id }, [...new Set(names)].map((value) => h("option", { value })));
  const ages = AGES.map(({ name, label }) => h("option", { value: name, selected: name === chosen.age }, label));
  return h(
    "form.filters",
    { role: "search", "aria-label": "Tasks", onchange: apply, onsubmit: apply },
    h("div.toggles", { role: "group", "aria-label": "States" }, toggles),
    field("server", "Server", "server-names"),
    suggestions("server-names", workers.map((worker) => worker.server)),
    field("tool", "Tool", "tool-names"),
    suggestions("tool-names", tools),
    !access.tenant && field("tenant", "Tenant"),
    (chosen.tenant || access.tenant) && field("subject", "Subject"),
    chosen.parent && field("parent", "Parent"),
    h("select", { name: "age", "aria-label": "Age" }, ages),
    // Enter submits a form of several fields only if it has a button.
    h("button", { type: "submit", hidden: true }),
  );
}

/** @param {URLSearchParams} query @param {Access} access @returns {Page} */
export function tasksPage(query, access) {
  const filters = ["state", "server", "tool", "tenant", "subject", "parent", "age"];
  const chosen = Object.fromEntries(filters.map((name) => [name, query.get(name) ?? ""]));
  const before = query.get("before") ?? "";
  const tenant = chosen.tenant || access.tenant;
  const search = new TaskSearch("found", {
    status: STATES.filter((state) => chosen.state.split(",").includes(state)),
    server: chosen.server,
    tool: chosen.tool,
    tenant,
    // A subject is a name within a tenant, so the node refuses a subject alone.
    subject: tenant && chosen.subject,
    parent: chosen.parent,
    ...AGES.find((age) => age.name === chosen.age)?.filter,
    page_token: before,
  });
  const whenEmpty = () => {
    if (before || Object.values(chosen).some(Boolean)) {
      const advice = ["Names must match in full, and ended tasks expire. ", link(href("tasks"), "Clear the filters")];
      return empty("search", "No tasks match", advice);
    }
    const advice = "Point an MCP client at any node, or with the demo worker running, try:";
    return empty("tasks", "No tasks yet", advice, `taskraft call sleep '{"seconds": 30}'`);
  };
  const footer = (/** @type {string} */ next) =>
    h(
      "footer",
      {},
      before && h("a.button", { href: href("tasks", chosen) }, "Newest"),
      next && h("a.button", { href: href("tasks", { ...chosen, before: next }) }, "Older"),
    );
  const results = (/** @type {TaskList} */ { tasks, next_page_token }) => [
    tasks.length > 0 ? search.table(Object.values(COLUMNS)) : whenEmpty(),
    (before || next_page_token) && footer(next_page_token),
  ];
  const scope = chosen.parent && ["The children of ", taskLink(chosen.parent), ". "];
  const view = (/** @type {Status} */ cluster) => [
    heading("Tasks", [scope, "Newest first.", search.isFrozen && " Held still while you use it."]),
    h("section.card", {}, filterForm(chosen, cluster), loaded(search.poller, results)),
  ];
  return { title: "Tasks", pollers: [search.poller], view };
}
