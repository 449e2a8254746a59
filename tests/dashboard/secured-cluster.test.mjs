// Three nodes with authentication, tenants and workers. The last test takes the quorum away.

import assert from "node:assert/strict";
import { after, before, test } from "node:test";

import { checkLayout, go, launch, region, row, shows, visit } from "./browser.mjs";
import { Cluster, eventually } from "./cluster.mjs";

const MARKUP = `<img src=x onerror="alert(1)"><b id="injected">`;
const PAGE_SIZE = 50;

const cluster = new Cluster({ firstPort: 9630, size: 3, isSecured: true });
const tokens = {};
const tasks = {};
let browser;
const inTab = (options, use) => () => visit(browser, cluster, options, use);
const short = (id) => id.slice(-8);

async function addTask(tenant, tool, args, state) {
  const id = await cluster.createTask(tokens[tenant], tool, args);
  await cluster.reaches(id, state);
  return id;
}

function lists(page, ids) {
  const listed = () => page.locator("tbody a.id").evaluateAll((links) => links.map((link) => link.title));
  return eventually(async () => assert.deepEqual(await listed(), ids));
}

before(async () => {
  browser = await launch();
  await cluster.ready();
  const quotas = { acme: [], bulk: ["--tools=no*"], capped: ["--max-running=1", "--max-open=4"], [MARKUP]: [] };
  const addTenant = async (name) => (tokens[name] = await cluster.addTenant(name, ...quotas[name]));
  const [leaving] = await Promise.all([
    cluster.addScriptedWorker(["transcode"]),
    cluster.addScriptedWorker(["build_report", MARKUP]),
    cluster.addDemoWorker(),
    ...Object.keys(quotas).map(addTenant),
  ]);
  await cluster.end(leaving, "SIGTERM");
  await Promise.all(Array.from({ length: PAGE_SIZE + 1 }, () => cluster.createTask(tokens.bulk, "noop")));
  tasks.running = await addTask("capped", "build_report", { say: "Rendering page 3 of 8", ms: -1 }, "running");
  tasks.overQuota = await addTask("capped", "noop", {}, "queued");
  tasks.unserved = await addTask("acme", "transcode", { file: "talk.mov" }, "queued");
  tasks.failed = await addTask("acme", "build_report", { error: "The warehouse refused the query" }, "failed");
  tasks.asking = await addTask("acme", "approve", { question: "Deploy to production?" }, "input_required");
});
after(() => Promise.all([cluster.stop(), browser?.close()]));

test("only an admin signs in", inTab({ route: "tenants", isSignedIn: false, failures: /40[13]/ }, async (page) => {
  const field = page.getByLabel("Admin token");
  const signIn = (token) => field.fill(token).then(() => field.press("Enter"));
  await field.waitFor();
  assert.equal(await page.getByRole("alert").count(), 0);
  await checkLayout(page, "sign-in");
  for (const [token, refusal] of [["wrong", /token/i], ["pässwörd→", /ASCII/], [tokens.acme, /administration/]]) {
    await signIn(token);
    await shows(page.getByRole("alert"), refusal);
    assert.equal(await page.evaluate(() => sessionStorage.length), 0);
  }
  await checkLayout(page, "sign-in-refused");
  await signIn(cluster.adminToken);
  await row(page, "acme").waitFor();
  await page.reload();
  await row(page, "acme").waitFor();
  assert.deepEqual([await page.context().cookies(), await page.evaluate(() => localStorage.length)], [[], 0]);
  await page.getByRole("button", { name: "Sign out" }).click();
  await field.waitFor();
  assert.equal(await page.evaluate(() => sessionStorage.length), 0);
}));

test("each page shows the cluster", inTab({}, async (page) => {
  const open = (name) => page.getByRole("navigation").getByRole("link", { name }).click();
  await shows(page.locator("main"), "needs attention", "No worker offers transcode", "Nodes ready 3 of 3");
  await shows(region(page, "Waiting"), short(tasks.asking), "max_running = 1");
  await shows(region(page, "Latest failures"), "The warehouse refused the query");
  await checkLayout(page, "overview");
  await open("Tasks");
  await shows(row(page, short(tasks.running)), "Running build_report capped Rendering page 3 of 8");
  await checkLayout(page, "tasks");
  await open("Workers");
  await shows(row(page, "build_report"), "Active 1 of 256", cluster.address("peer"));
  await checkLayout(page, "workers");
  await open("Tools");
  await shows(row(page, "transcode"), "all tenants auto No None 1 0");
  await checkLayout(page, "tools");
  await page.getByLabel("Filter tools").fill("SLEE");
  await shows(page.locator("tbody"), /^sleep all tenants auto Yes 1 0 0$/);
  await open("Tenants");
  await shows(row(page, "capped"), "1 of 1", "2 of 4");
  await shows(row(page, "bulk"), "no*");
  await checkLayout(page, "tenants");
  await open("Nodes");
  await shows(page.locator("main"), "Yes, with 1 to spare", /Leader/, /Follower.*Follower/);
  await checkLayout(page, "nodes");
}));

test("a task's page says what it does, or why it does not", inTab({}, async (page) => {
  const reasons = {
    unserved: ["no worker offers the tool transcode", "See the workers", '"file": "talk.mov"'],
    overQuota: ["max_running = 1", "See what the tenant runs"],
    running: ["Rendering page 3 of 8 38%", "Assigned to a worker"],
    asking: ['Waiting for an answer to "approval"', "Deploy to production?"],
    failed: ["The warehouse refused the query", '"code": 500'],
  };
  for (const [name, wanted] of Object.entries(reasons)) {
    await go(page, `tasks/${tasks[name]}`);
    await shows(page.locator("main"), tasks[name], ...wanted);
    await checkLayout(page, `task-${name}`);
  }
}));

test("search narrows by tenant, state, tool and age, and has pages", inTab({ route: "tasks" }, async (page) => {
  const enter = async (name, text) => {
    await page.getByLabel(name, { exact: true }).fill(text);
    await page.keyboard.press("Enter");
  };
  await enter("Tenant", "acme");
  await lists(page, [tasks.asking, tasks.failed, tasks.unserved]);
  await page.getByLabel("Queued").check();
  await page.getByLabel("Failed").check();
  await lists(page, [tasks.failed, tasks.unserved]);
  await enter("Tool", "transcode");
  await lists(page, [tasks.unserved]);
  await page.reload();
  await lists(page, [tasks.unserved]);
  await page.getByLabel("Age", { exact: true }).selectOption("Over an hour");
  await page.getByRole("link", { name: "Clear the filters" }).click();
  await shows(page.locator("tbody"), "capped");
  assert.equal(await page.getByLabel("Queued").isChecked(), false);
  const all = (await cluster.api("tasks", { tenant: "bulk", page_size: 1000 })).tasks.map((task) => task.id);
  await enter("Tenant", "bulk");
  await lists(page, all.slice(0, PAGE_SIZE));
  await page.getByRole("link", { name: "Older" }).click();
  await lists(page, all.slice(PAGE_SIZE));
  await page.goBack();
  await lists(page, all.slice(0, PAGE_SIZE));
}));

test("a live list holds still while it is in use", inTab({ route: "tasks?tool=sleep" }, async (page) => {
  await shows(page.locator("main"), "No tasks match");
  const first = await addTask("acme", "sleep", { seconds: 600 }, "running");
  await page.getByTitle(first).focus();
  await page.getByLabel("Tenant").evaluate((input) => (input.value = "half typed"));
  const second = await addTask("acme", "sleep", { seconds: 0 }, "completed");
  await cluster.api("cancel", { id: first });
  await shows(row(page, short(first)), "Cancelled");
  await lists(page, [first]);
  assert.equal(await page.evaluate(() => document.activeElement.title), first);
  await page.getByLabel("Tenant").focus();
  await lists(page, [second, first]);
  assert.equal(await page.locator(":focus").inputValue(), "half typed");
}));

test("a live task keeps the focus, the selection and the scroll", inTab({}, async (page) => {
  await page.setViewportSize({ width: 1360, height: 400 });
  await go(page, `tasks/${tasks.asking}`);
  await region(page, "Call").locator("pre").focus();
  await region(page, "Call").getByText('"Deploy to production?"').selectText();
  const observe = () => {
    const { ariaLabel } = document.activeElement;
    return { focus: ariaLabel, selection: getSelection().toString(), isScrolled: scrollY > 0 };
  };
  await cluster.answer(tokens.acme, tasks.asking, { approval: { action: "accept", content: { approved: true } } });
  await shows(region(page, "Timeline"), /Created.*Assigned.*Asked a question.*Got its answer.*Completed/);
  await shows(region(page, "Result"), '"approved": true');
  const expected = { focus: "Call", selection: '"Deploy to production?"', isScrolled: true };
  assert.deepEqual(await page.evaluate(observe), expected);
  await checkLayout(page, "task-completed");
}));

test("the keyboard alone finds, cancels and retries a task", inTab({}, async (page) => {
  const id = await addTask("acme", "sleep", { seconds: 600 }, "running");
  const { keyboard } = page;
  const tabTo = async (name) => {
    const names = [];
    while (names.length < 20 && names.at(-1) !== name) {
      await keyboard.press("Tab");
      names.push(await page.evaluate(() => document.activeElement.textContent));
    }
    assert.equal(names.at(-1), name);
    assert.equal(await page.evaluate(() => getComputedStyle(document.activeElement).outlineStyle), "solid");
  };
  const activate = (name) => tabTo(name).then(() => keyboard.press("Enter"));
  await activate("Skip to the content");
  assert.equal(await page.evaluate(() => document.activeElement.tagName), "MAIN");
  await keyboard.press("/");
  await keyboard.insertText(id);
  await keyboard.press("Enter");
  await shows(page.locator("h1"), "sleep Running");
  await activate("Cancel task");
  await shows(page.getByRole("dialog"), "Cancel this task?");
  await checkLayout(page, "task-cancel");
  await keyboard.press("Escape");
  await page.getByRole("dialog").waitFor({ state: "hidden" });
  assert.equal((await cluster.api("task", { id })).state, "running");
  await keyboard.press("Enter");
  await activate("Cancel task");
  await shows(region(page, "Timeline"), /Cancelled.*The worker stopped/);
  assert.equal((await cluster.api("task", { id })).state, "cancelled");
  await shows(page.locator(":focus[aria-disabled=false]"), "Retry task");
  await keyboard.press("Enter");
  await activate("Retry task");
  await shows(region(page, "Details"), `Retry of …${short(id)}`);
  await shows(page.locator("h1"), "sleep Running");
}));

test("JSON keeps every digit, and a long result says that it is cut", inTab({}, async (page) => {
  const numbers = ["123456789012345678901234567890", "1.50", "-0.0", "1E+2"];
  await go(page, `tasks/${await addTask("acme", "echo", `{"n":[${numbers}],"s":"a\\",{b"}`, "completed")}`);
  for (const name of ["Call", "Result"]) await shows(region(page, name), `[ ${numbers.join(", ")} ]`, '"a\\",{b"');
  const result = { content: [{ type: "text", text: "word ".repeat(60_000) }] };
  await go(page, `tasks/${await addTask("acme", "build_report", { result }, "completed")}`);
  await shows(region(page, "Result").locator("p"), "This is the start of 293 KiB");
}));

test("what a tenant or a tool wrote stays text", inTab({}, async (page) => {
  const [written, shown] = [`${MARKUP}\u202e\u009b\u001b[2J`, `${MARKUP}\\u202e\\u009b\\u001b[2J`];
  const result = { content: [{ type: "text", text: written }], isError: true };
  const running = await addTask(MARKUP, MARKUP, { say: written, ms: -1 }, "running");
  const failed = await addTask(MARKUP, MARKUP, { error: written }, "failed");
  const completed = await addTask(MARKUP, MARKUP, { result }, "completed");
  const inJson = JSON.stringify(MARKUP).slice(0, -1) + shown.slice(MARKUP.length);
  const pages = [
    ["", "Overview", shown],
    [`tasks?${new URLSearchParams({ tenant: MARKUP })}`, "Newest first", shown],
    ["workers", "Busy slots", MARKUP],
    ["tools", "Retry-safe", MARKUP],
    ["tenants", "Weight", MARKUP],
    [`tasks/${running}`, running, shown],
    [`tasks/${failed}`, failed, shown],
    [`tasks/${completed}`, "The tool returned an error", inJson],
  ];
  for (const [route, ...wanted] of pages) {
    await go(page, route);
    await shows(page.locator("main"), ...wanted);
    assert.equal(await page.locator("main img, #injected").count(), 0);
    assert.doesNotMatch(await page.content(), /[\u202e\u009b\u001b]/);
  }
  await checkLayout(page, "task-markup");
}));

test("it shows a lost node, and then a lost quorum", inTab({ failures: /503/ }, async (page) => {
  await cluster.end(cluster.nodes[2]);
  await shows(page.locator("main"), `${cluster.address("peer", 2)} is unreachable`, "Nodes ready 2 of 3");
  await cluster.end(cluster.nodes[1]);
  await shows(page.getByRole("alert"), "This node has no quorum");
  await shows(region(page, "Nodes"), /Unreachable.*Unreachable/);
  await checkLayout(page, "no-quorum-overview");
  await go(page, "tenants");
  await shows(page.locator("main"), "Tenants need a quorum");
  await go(page, `tasks/${tasks.running}`);
  await shows(page.locator("h1"), "build_report Running Stale");
  await checkLayout(page, "no-quorum-task");
}));
