// One task: what it is doing or why it waits, how it got there, and what went in and came out.

import { ApiError, Poller, actOnTask, answerTask, getTask, hasEnded, now } from "./api.js";
import { TaskChildren } from "./children.js";
import { h, redraw } from "./dom.js";
import { bytes, capitalised, count, dateTime, duration, percent, timeOfDay } from "./format.js";
import { highlightJson } from "./json.js";
import { TaskOutput } from "./output.js";
import { answerCards, originOf, questionBadge } from "./questions.js";
import { STATE_TONES, lifetime, progressFraction, stateBadge, taskHref, taskLink } from "./tasks.js";
import { badge, bar, card, code, copyButton, empty, heading, href, link, loaded, muted, notice } from "./widgets.js";

/** @import { Access, Answer, Json, TaskDetail, TaskEvent } from "./api.js" */
/** @import { Child, View } from "./dom.js" */
/** @import { Page, Tone } from "./widgets.js" */

/** @type {Record<string, [Tone, string]>} */
const EVENTS = {
  created: ["plain", "Created"],
  assigned: ["busy", "Assigned to a worker"],
  asked: ["ask", "Asked a question"],
  answered: ["ask", "Got its answer"],
  unanswered: ["warn", "Got no answer in time"],
  suspended: ["idle", "Suspended, and freed its slot"],
  given_back: ["warn", "Given back without having started"],
  retried: ["warn", "Queued for another attempt"],
  completed: ["good", "Completed"],
  failed: ["bad", "Failed"],
  cancelled: ["plain", "Cancelled"],
  stopped: ["plain", "The worker stopped"],
  restored: ["warn", "Restored from a backup"],
  omitted: ["plain", "Some steps were not kept"],
};
const ACTIONS = {
  cancel: {
    label: "Cancel task",
    question: "Cancel this task?",
    effect: "It ends at once, and its worker is told to stop. What the tool has already done is not undone.",
    dismissLabel: "Keep it",
  },
  retry: {
    label: "Retry task",
    question: "Run this task again?",
    effect: "This makes a new task with the same owner, tool and arguments, even if the tool is not retry-safe.",
    dismissLabel: "Leave it",
  },
};

/**
 * What an operator can do about the reason that the node gives.
 * @param {TaskDetail} task
 * @param {Access} access
 * @returns {Child}
 */
function advice({ state, message, tenant }, access) {
  if (state === "input_required") return "The task's owner can answer from an MCP client.";
  if (state === "waiting") return "It holds no slot while it waits.";
  if (state !== "queued") return null;
  if (message.startsWith("Queued: the tenant is suspended")) return "It starts when the tenant is resumed.";
  if (message.startsWith("Queued: the tenant")) {
    const running = href("tasks", { tenant, state: "running,input_required" });
    return ["It starts when another task ends, or the quota is raised. ", link(running, "See what the tenant runs")];
  }
  // The task may be waiting for shared workers, which a key that is limited to a tenant can neither see nor add.
  if (access.tenant) return null;
  const workers = link(href("workers"), "See the workers");
  if (message.startsWith("Queued: no worker")) return ["It starts when a worker offers the tool. ", workers];
  if (message.startsWith("Queued: all slots")) return ["Add workers, or give them more slots. ", workers];
  return null;
}

/** When the task's sleep ends, or a question passes its deadline. @param {TaskDetail} task */
function timer(task) {
  if (task.wakes_at_ms === null || hasEnded(task)) return null;
  const secondsLeft = Math.ceil((task.wakes_at_ms - now()) / 1000);
  const left = secondsLeft > 0 ? `in ${duration(secondsLeft * 1000)}` : "due now";
  return [dateTime(task.wakes_at_ms), muted(` (${left})`)];
}

/** @param {TaskDetail} task @param {Access} access */
function summary(task, access) {
  if (task.state === "completed") {
    // A completed task has a message only if its result has `isError`.
    return task.message && notice("warn", "The tool returned an error as its result", h("p", {}, task.message));
  }
  const share = progressFraction(task);
  const next = advice(task, access);
  const attributes = { role: "progressbar", "aria-label": "Progress", "aria-valuenow": Math.round((share ?? 0) * 100) };
  return notice(
    STATE_TONES[task.state],
    task.message || capitalised(task.state),
    next && h("p", {}, next),
    share !== null && h("div.task-progress", attributes, bar("busy", share), percent(share)),
  );
}

/** @param {TaskDetail} task */
function facts(task) {
  const { tenant, subject, server, tool, attempt, progress, total } = task;
  const all = {
    Tool: link(href("tasks", { server, tool }), tool),
    Server: link(href("tasks", { server }), server),
    Tenant: tenant ? link(href("tasks", { tenant }), tenant) : muted("anonymous"),
    Subject: subject && link(href("tasks", { tenant, subject }), subject),
    Worker: task.worker,
    Attempt: attempt > 0 ? `${attempt} of ${task.max_attempts}` : muted("not started"),
    Progress: progress !== null && (total === null ? count(progress) : `${count(progress)} of ${count(total)}`),
    Created: dateTime(task.created_at_ms),
    Duration: lifetime(task),
    "Waits until": timer(task),
    Parent: task.parent && taskLink(task.parent),
    Children: task.children > 0 && count(task.children),
    "Retry of": task.retry_of && taskLink(task.retry_of),
  };
  const known = Object.entries(all).filter(([, value]) => value);
  const listed = known.map(([name, value]) => h("div", { key: name }, h("dt", {}, name), h("dd", {}, value)));
  return h("section.card", { "aria-label": "Details" }, h("dl.facts", {}, listed));
}

/** @param {TaskDetail} task */
function timeline({ history, created_at_ms }) {
  const step = (/** @type {TaskEvent} */ { at_ms, kind, detail }) => {
    const [tone, title] = EVENTS[kind] ?? ["plain", capitalised(kind)];
    const when = kind === "created" ? timeOfDay(at_ms) : `+${duration(at_ms - created_at_ms)}`;
    const time = h("time.muted", { title: dateTime(at_ms) }, when);
    return h(`li.${tone}`, {}, h("b", {}, title), time, detail && detail !== title && h("p.muted", {}, detail));
  };
  return card("Timeline", null, h("ol.timeline", {}, history.map(step)));
}

/** Returns a view of payloads that highlights each one once, and not at every poll. */
function payloadViewer() {
  /** @type {Map<string, View>} */
  const highlighted = new Map();
  /** @type {(name: string, json: Json) => Child} */
  return (name, { text, whole_bytes }) => {
    const content = highlighted.get(text) ?? h("code", {}, highlightJson(text));
    highlighted.set(text, content);
    const isTruncated = new Blob([text]).size < whole_bytes;
    const note = [`This is the start of ${bytes(whole_bytes)}. `, code("taskraft task show --json"), " has it all."];
    return h(
      "div.payload",
      {},
      h("pre", { tabindex: 0, role: "group", "aria-label": name }, content),
      copyButton(name.toLowerCase(), text),
      isTruncated && h("p.muted", {}, note),
    );
  };
}

/** @param {TaskDetail} task @param {ReturnType<typeof payloadViewer>} payload */
function payloads(task, payload) {
  /** @type {(title: string, json: Json | null) => Child} */
  const payloadCard = (title, json) => json && card(title, muted(bytes(json.whole_bytes)), payload(title, json));
  const questions = task.questions.map((question) => {
    const { request, answer } = question;
    const { name, askerId } = originOf(question);
    return card(
      `Question: ${name}`,
      questionBadge(question, task),
      askerId && h("p.caption", {}, "Asked by ", taskLink(askerId)),
      request && payload("Request", request),
      answer && [h("p.caption", {}, "Answer"), payload("Answer", answer)],
    );
  });
  const outcome = [payloadCard("Result", task.result), payloadCard("Error", task.error)];
  return h("div.stack", {}, outcome, questions, payloadCard("Call", task.params));
}

/** @param {keyof typeof ACTIONS} action @param {boolean} isBusy @param {() => void} onConfirm */
function buttonWithConfirmation(action, isBusy, onConfirm) {
  const { label, question, effect, dismissLabel } = ACTIONS[action];
  const dialog = () => /** @type {HTMLDialogElement} */ (document.querySelector("dialog"));
  const style = action === "cancel" ? ".danger" : "";
  const confirm = () => {
    dialog().close();
    onConfirm();
  };
  const open = () => {
    if (!isBusy) dialog().showModal();
  };
  return [
    h(`button${style}`, { type: "button", "aria-disabled": String(isBusy), onclick: open }, label),
    h(
      "dialog",
      // The key closes an open cancel dialog if the task ends, so that it does not turn into the retry dialog.
      { key: action, "aria-label": question },
      h("h2", {}, question),
      h("p", {}, effect),
      h(
        "div.actions",
        {},
        h("button", { type: "button", onclick: () => dialog().close() }, dismissLabel),
        h(`button.primary${style}`, { type: "button", onclick: confirm }, label),
      ),
    ),
  ];
}

/** @param {string} id @param {Access} access @returns {Page} */
export function taskPage(id, access) {
  const output = new TaskOutput(id);
  const children = new TaskChildren(id);
  const poller = new Poller(async (signal) => {
    const task = await getTask(id, signal);
    output.update(task);
    children.update(task);
    return task;
  });
  const payload = payloadViewer();
  let isBusy = false;
  let failure = "";

  const perform = async (/** @type {keyof typeof ACTIONS | Answer} */ action) => {
    const hashAtStart = location.hash;
    isBusy = true;
    failure = "";
    redraw();
    try {
      const task = await (typeof action === "string" ? actOnTask(id, action) : answerTask(id, action));
      if (location.hash !== hashAtStart) return;
      if (action === "retry") location.hash = taskHref(task.id);
      else poller.restart();
    } catch (error) {
      if (!(error instanceof ApiError)) throw error;
      failure = capitalised(error.message);
    } finally {
      isBusy = false;
      redraw();
    }
  };

  const details = (/** @type {TaskDetail} */ task) => {
    const action = hasEnded(task) ? "retry" : "cancel";
    return [
      heading(
        [task.tool, " ", stateBadge(task), task.stale && [" ", badge("warn", "stale")]],
        [code(task.id), copyButton("the id", task.id)],
        !access.read_only && buttonWithConfirmation(action, isBusy, () => perform(action)),
      ),
      failure && notice("bad", "The node did not confirm that", h("p", {}, failure)),
      summary(task, access),
      !access.read_only && answerCards(task, isBusy, perform),
      facts(task),
      output.view(),
      children.view(),
      h("div.task-columns", {}, timeline(task), payloads(task, payload)),
    ];
  };

  const unknown = () => {
    const advice = ["The id is wrong, or the task has ended and expired. ", link(href("tasks"), "Search the tasks")];
    return [heading("Task", code(id)), h("section.card", {}, empty("search", "No such task", advice))];
  };
  const view = () => (poller.error?.status === 404 ? unknown() : loaded(poller, details));
  return { title: `Task ${id}`, pollers: [poller, output.poller, children.poller], view };
}
