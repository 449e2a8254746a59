// The first page: is the cluster healthy, and what is it doing?

import { Poller, get, listTools } from "./api.js";
import { chart, latest } from "./chart.js";
import { memberTable } from "./cluster.js";
import { h, redraw } from "./dom.js";
import { compact, count, duration, percent, plural } from "./format.js";
import { TaskSearch, briefTaskTable } from "./tasks.js";
import { card, code, empty, errorNotice, heading, href, link, loaded, notice } from "./widgets.js";

/** @import { Access, Member, Sample, Status, Tool } from "./api.js" */
/** @import { Chart } from "./chart.js" */
/** @import { Child } from "./dom.js" */
/** @import { Page } from "./widgets.js" */

const SPANS_IN_MINUTES = [1, 5, 15];
const HIGH_PRESSURE = 0.8;
const MAX_NAMED_TOOLS = 3;
const BRIEF_ROWS = 5;
const SECOND_MS = 1000;

/** @type {Chart[]} */
const CHARTS = [
  {
    title: "Throughput",
    unit: "tasks a second",
    format: compact,
    minAxisMax: 2,
    series: [
      { name: "Created", tone: "busy", of: (sample) => sample.created },
      { name: "Ended", tone: "good", of: (sample) => sample.ended },
      { name: "Failed", tone: "bad", of: (sample) => sample.failed },
    ],
  },
  {
    title: "Queue depth",
    unit: "live tasks",
    format: compact,
    minAxisMax: 4,
    series: [
      { name: "Queued", tone: "warn", of: (sample) => sample.tasks.queued },
      { name: "Running", tone: "busy", of: (sample) => sample.tasks.running },
      { name: "Suspended", tone: "idle", of: (sample) => sample.tasks.suspended },
    ],
  },
  {
    title: "Latency",
    unit: "from creation to end",
    format: duration,
    minAxisMax: 10,
    axisMaxChoices: [
      ...[10, 20, 50, 100, 200, 500],
      ...[1, 2, 4, 6, 10, 20, 40, 60].map((seconds) => seconds * SECOND_MS),
      ...[2, 4, 10, 20, 40, 60, 120, 240, 720, 1440, 2880].map((minutes) => minutes * 60 * SECOND_MS),
    ],
    series: [
      { name: "Median", tone: "busy", of: (sample) => sample.p50_ms },
      { name: "99th percentile", tone: "ask", of: (sample) => sample.p99_ms },
    ],
  },
  {
    title: "Pressure",
    unit: "how near overload",
    format: percent,
    minAxisMax: 1,
    series: [{ name: "Busiest node", tone: "warn", of: (sample) => sample.pressure }],
  },
];

let spanMinutes = 15;

/** @param {Member} member @param {Member[]} members @returns {string[]} */
function memberProblems({ address, health, short_of_disk, digest, digest_index }, members) {
  const peers = members.filter((other) => other.digest && other.digest_index === digest_index);
  const agreeing = peers.filter((other) => other.digest === digest).length;
  return [
    health === "unreachable" && `${address} is unreachable.`,
    health === "unready" && `${address} is catching up, or out of touch with a leader.`,
    short_of_disk && `${address} is short of disk, so the cluster takes no new tasks.`,
    digest !== "" && agreeing * 2 <= peers.length && `The state of ${address} differs from another node's.`,
  ].filter((problem) => problem !== false);
}

/** @param {string} text @param {string} target @param {string} label */
const problem = (text, target, label) => h("li", { key: text }, `${text} `, link(target, label));

/** The problems that only a key for the whole cluster can judge. @param {Status} status */
function clusterProblems({ members, workers, tasks, pressure }) {
  const active = workers.filter((worker) => worker.state === "active");
  const isFull = active.length > 0 && active.every((worker) => worker.busy_slots >= worker.slots);
  const queued = href("tasks", { state: "queued" });
  return [
    ...members
      .flatMap((member) => memberProblems(member, members))
      .map((text) => problem(text, href("nodes"), "See the nodes")),
    isFull && tasks.queued > 0 && problem("Every slot is busy, and tasks are queued.", queued, "See the queue"),
    pressure >= HIGH_PRESSURE && problem("A node is near overload.", href("tenants"), "See the tenants"),
  ].filter(Boolean);
}

/**
 * The problems of the queues and the workers that the key sees. A tool's count of workers includes the shared ones,
 * so it is right for a key that is limited to a tenant too.
 * @param {Status} status
 * @param {Tool[]} tools
 */
function workerProblems({ workers }, tools) {
  const unserved = tools.filter((tool) => tool.queued > 0 && tool.workers === 0);
  const lost = workers.filter((worker) => worker.state === "silent" || worker.state === "detached").length;
  const held = workers.filter((worker) => worker.state === "active" && worker.message).length;
  return [
    ...unserved.slice(0, MAX_NAMED_TOOLS).map(({ name, server }) => {
      const text = `No worker offers ${name}${server === "default" ? "" : ` of the server ${server}`}.`;
      return problem(text, href("tasks", { state: "queued", server, tool: name }), "See its queue");
    }),
    unserved.length > MAX_NAMED_TOOLS && problem("More tools have a queue and no worker.", href("tools"), "See them"),
    lost > 0 && problem(`Out of touch with ${plural(lost, "worker")}.`, href("workers"), "See the workers"),
    held > 0 && problem(`Some work is held back from ${plural(held, "worker")}.`, href("servers"), "See why"),
  ].filter(Boolean);
}

/** @param {Status} status @param {Tool[]} tools */
function healthNotice(status, tools) {
  const found = [...clusterProblems(status), ...workerProblems(status, tools)];
  if (found.length > 0) return notice("warn", "The cluster needs attention", h("ul", {}, found));
  if (!status.has_quorum) return null;
  if (status.workers.length === 0) {
    const advice = ["Tools run on workers. Try ", code("taskraft worker --demo"), ", or wrap an MCP server."];
    return notice("busy", "The cluster is ready, and has no worker", h("p", {}, advice));
  }
  return notice("good", "The cluster is healthy", h("p", {}, "Every node is ready, and every queue has a worker."));
}

/** @param {Status} status @param {Tool[]} tools */
function tenantNotice(status, tools) {
  const found = workerProblems(status, tools);
  return found.length > 0 && notice("warn", "The tenant needs attention", h("ul", {}, found));
}

/** @param {string} name @param {string} target @param {string} value @param {string} note */
function figure(name, target, value, note) {
  return h("a.figure", { href: target }, h("span", {}, name), h("b", {}, value), h("span.muted", {}, note));
}

/** @param {Status} status */
function taskFigures({ tasks }) {
  // A suspended task is `waiting` if it sleeps or awaits its children, and `input_required` if it awaits an answer.
  const suspended = href("tasks", { state: "waiting,input_required" });
  return [
    figure("Running", href("tasks", { state: "running" }), count(tasks.running), "holding a slot"),
    figure("Queued", href("tasks", { state: "queued" }), count(tasks.queued), "in line for a slot"),
    figure("Suspended", suspended, count(tasks.suspended), "waiting, without a slot"),
  ];
}

/** @param {string} name @param {Status} status */
function workerFigure(name, { workers }) {
  const active = workers.filter((worker) => worker.state === "active");
  const total = (/** @type {"slots" | "busy_slots"} */ field) => active.reduce((sum, one) => sum + one[field], 0);
  const slots = `${count(total("busy_slots"))} of ${count(total("slots"))} slots busy`;
  return figure(name, href("workers"), count(active.length), slots);
}

/** @param {Status} status @param {Sample[]} lastMinute */
function clusterFigures(status, lastMinute) {
  const { members, has_quorum } = status;
  const mean = (/** @type {"ended" | "failed"} */ rate) =>
    lastMinute.reduce((sum, sample) => sum + sample[rate], 0) / Math.max(lastMinute.length, 1);
  const ready = members.filter((member) => member.health === "ready").length;
  const leader = members.find((member) => member.role === "leader");
  const leadership = has_quorum && leader ? `${leader.address} leads` : "no quorum";
  const failedShare = percent(mean("failed") / (mean("ended") || 1));
  return h(
    "div.figures",
    {},
    taskFigures(status),
    figure("Ended", href("tasks"), `${compact(mean("ended"))}/s`, `${failedShare} failed, last minute`),
    workerFigure("Workers", status),
    figure("Nodes ready", href("nodes"), `${ready} of ${members.length}`, leadership),
  );
}

function spanPicker() {
  const choices = SPANS_IN_MINUTES.map((minutes) => {
    const onclick = () => {
      spanMinutes = minutes;
      redraw();
    };
    return h("button", { type: "button", "aria-pressed": String(minutes === spanMinutes), onclick }, `${minutes} min`);
  });
  return h("div.segments", { role: "group", "aria-label": "Time shown" }, choices);
}

/** @param {string} title @param {TaskSearch} search @param {string} state @param {Child} whenEmpty */
function taskCard(title, search, state, whenEmpty) {
  const content = loaded(search.poller, ({ tasks }) => (tasks.length > 0 ? briefTaskTable(search) : whenEmpty));
  return card(title, link(href("tasks", { state }), "See all"), content);
}

/** The cards of the tasks that wait and of the latest failures, and their pollers. */
function taskCards() {
  const states = ["queued", "waiting", "input_required"];
  const waiting = new TaskSearch("waiting", { status: states, page_size: BRIEF_ROWS });
  const failed = new TaskSearch("failed", { status: ["failed"], page_size: BRIEF_ROWS });
  const whatWaits = "A task shows here while it waits for a slot, a time, its children or an answer.";
  const nothingWaiting = empty("check", "Nothing is waiting", whatWaits);
  const nothingFailed = empty("check", "Nothing has failed", "A failed task shows here until it expires.");
  const view = () =>
    h(
      "div.pairs",
      {},
      taskCard("Waiting", waiting, states.join(","), nothingWaiting),
      taskCard("Latest failures", failed, "failed", nothingFailed),
    );
  return { pollers: [waiting.poller, failed.poller], view };
}

/** A key that is limited to a tenant may not read the activity, and learns too little of the nodes. @returns {Page} */
function tenantOverview() {
  const tools = new Poller(listTools, 2000);
  const cards = taskCards();
  /** @type {Page["view"]} */
  const view = (status, isOffline) => [
    heading("Overview", `Tenant ${status.access.tenant}`),
    !isOffline && loaded(tools, ({ items }) => tenantNotice(status, items)),
    h("div.figures", {}, taskFigures(status), workerFigure("Own workers", status)),
    cards.view(),
  ];
  return { title: "Overview", pollers: [tools, ...cards.pollers], view };
}

/** @returns {Page} */
function clusterOverview() {
  const activity = new Poller((signal) => get("activity", {}, signal), 2000);
  const tools = new Poller(listTools, 2000);
  const cards = taskCards();
  /** @type {Page["view"]} */
  const view = (status, isOffline) => {
    const samples = activity.value?.samples ?? [];
    const shown = latest(samples, spanMinutes * 60 * SECOND_MS);
    return [
      heading("Overview", `Cluster ${status.cluster_id}`, spanPicker()),
      // While the node does not answer, its old figures must not be reported as healthy.
      !isOffline && loaded(tools, ({ items }) => healthNotice(status, items)),
      clusterFigures(status, latest(samples, 60 * SECOND_MS).samples),
      errorNotice(activity),
      h("div.pairs", {}, CHARTS.map((spec) => chart(spec, shown))),
      cards.view(),
      card("Nodes", link(href("nodes"), "Details"), memberTable(status)),
    ];
  };
  return { title: "Overview", pollers: [activity, tools, ...cards.pollers], view };
}

/** @param {URLSearchParams} _query @param {Access} access @returns {Page} */
export function overviewPage(_query, access) {
  return access.tenant ? tenantOverview() : clusterOverview();
}
