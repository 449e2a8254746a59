// Real nodes and workers on loopback, and a client for them.

import assert from "node:assert/strict";
import { execFile, spawn } from "node:child_process";
import { randomBytes } from "node:crypto";
import { once } from "node:events";
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { fileURLToPath } from "node:url";
import { promisify } from "node:util";

export const PATIENCE_MS = 20_000;
const BINARY = process.env.TASKRAFT_BINARY;
const PORTS_A_NODE = 10;
const LISTENERS = ["mcp", "grpc", "peer", "ops"];
const SERVER = fileURLToPath(new URL("server.mjs", import.meta.url));

/** Repeats `check` until it no longer throws, and returns its value. */
export async function eventually(check) {
  const deadline = performance.now() + PATIENCE_MS;
  for (;;) {
    try {
      return await check();
    } catch (error) {
      if (performance.now() > deadline) throw error;
      await sleep(50);
    }
  }
}

async function send(method, url, token, body, headers = {}) {
  const response = await fetch(url, {
    method,
    headers: { "Content-Type": "application/json", ...(token && { Authorization: `Bearer ${token}` }), ...headers },
    body,
    signal: AbortSignal.timeout(PATIENCE_MS),
  });
  const reply = await response.json();
  // A failed task has an `error` too, so `error` means a failed request only in a JSON-RPC reply.
  assert.ok(response.ok && !(reply.jsonrpc && reply.error), JSON.stringify(reply));
  return reply;
}

export class Cluster {
  #children = [];
  #directory = mkdtempSync(join(tmpdir(), "taskraft-dashboard-"));
  #environment;
  #firstPort;
  #workerToken;

  constructor({ firstPort, size, isSecured, flags = [] }) {
    this.#firstPort = firstPort;
    this.adminToken = isSecured ? randomBytes(24).toString("hex") : undefined;
    this.#environment = {
      ...Object.fromEntries(Object.entries(process.env).filter(([name]) => !name.startsWith("TASKRAFT_"))),
      TASKRAFT_LOG: "error,audit=off",
      // With this variable, a child stops by itself if this process is killed.
      TASKRAFT_PARENT_PID: String(process.pid),
    };
    const indexes = [...Array(size).keys()];
    const peers = indexes.map((node) => this.address("peer", node)).join(",");
    const secrets = isSecured && { TASKRAFT_ADMIN_TOKEN: this.adminToken, TASKRAFT_CLUSTER_SECRET: this.adminToken };
    this.nodes = indexes.map((node) => {
      const listeners = LISTENERS.map((name) => `--${name}-listen=${this.address(name, node)}`);
      const directory = join(this.#directory, String(node));
      return this.#start(["serve", `--data-dir=${directory}`, `--peers=${peers}`, ...listeners, ...flags], secrets);
    });
    this.url = `http://${this.address("ops")}/`;
  }

  address(listener, node = 0) {
    return `127.0.0.1:${this.#firstPort + node * PORTS_A_NODE + LISTENERS.indexOf(listener)}`;
  }

  #start(args, variables) {
    const env = { ...this.#environment, ...variables };
    const child = spawn(BINARY, args, { env, stdio: ["ignore", "ignore", "inherit"] });
    this.#children.push(child);
    return child;
  }

  async ready() {
    await eventually(async () => {
      const { members, has_quorum } = await this.api("status");
      assert.ok(has_quorum);
      assert.equal(members.filter((member) => member.health === "ready").length, this.nodes.length);
    });
    if (this.adminToken) this.#workerToken = (await this.command("key", "create", "--worker")).token;
  }

  /** Reads from the admin API directly, without the browser. */
  api(path, query = {}) {
    return send("GET", `${this.url}v1/${path}?${new URLSearchParams(query)}`, this.adminToken);
  }

  cancel(id) {
    return send("POST", `${this.url}v1/tasks/${id}/cancel`, this.adminToken);
  }

  /** Declines the task's only open question. */
  decline(id) {
    return send("POST", `${this.url}v1/tasks/${id}/answer`, this.adminToken, JSON.stringify({ decline: true }));
  }

  async command(...args) {
    const env = { ...this.#environment, TASKRAFT_CLUSTER: this.address("grpc"), TASKRAFT_TOKEN: this.adminToken };
    const { stdout } = await promisify(execFile)(BINARY, [...args, "--json"], { env, timeout: PATIENCE_MS });
    return JSON.parse(stdout);
  }

  /** Creates a tenant and a key for it, and returns the key's token. */
  async addTenant(name, ...quotas) {
    await this.command("tenant", "create", name, ...quotas);
    return (await this.command("key", "create", "--tenant", name)).token;
  }

  async #addWorker(args, token = this.#workerToken) {
    const worker = this.#start(["worker", `--cluster=${this.address("grpc")}`, "--drain-timeout=1s", ...args], {
      TASKRAFT_TOKEN: token,
    });
    await eventually(async () => {
      const { workers } = await this.api("status");
      assert.ok(workers.some(({ name, tools }) => name.includes(`/${worker.pid}`) && tools.length > 0));
    });
    return worker;
  }

  addDemoWorker() {
    return this.#addWorker(["--demo"]);
  }

  /** Bridges a server that lists these tools, and does what each call's arguments say. */
  addScriptedWorker(tools, ...options) {
    return this.#addWorker(["--shared", ...options, "--", process.execPath, SERVER, ...tools]);
  }

  /** Like `addScriptedWorker`, but callers do not share the server, so it may ask questions. */
  addAskingWorker(tools, ...options) {
    return this.#addWorker([...options, "--", process.execPath, SERVER, ...tools]);
  }

  /** Like `addScriptedWorker`, but only this tenant has the server. */
  async addTenantWorker(tenant, tools, ...options) {
    const { token } = await this.command("key", "create", "--worker", "--tenant", tenant);
    return this.#addWorker(["--shared", ...options, "--", process.execPath, SERVER, ...tools], token);
  }

  /** Returns the task's id. If `args` is a string, it is sent unchanged as raw JSON. */
  async createTask(token, tool, args = {}) {
    const given = typeof args === "string" ? args : JSON.stringify(args);
    const params = `{"name":${JSON.stringify(tool)},"arguments":${given},"task":{}}`;
    const body = `{"jsonrpc":"2.0","id":1,"method":"tools/call","params":${params}}`;
    const headers = { "MCP-Protocol-Version": "2025-11-25" };
    return (await send("POST", `http://${this.address("mcp")}/mcp`, token, body, headers)).result.task.taskId;
  }

  async answer(token, taskId, inputResponses) {
    const [method, version] = ["tasks/update", "2026-07-28"];
    const _meta = {
      "io.modelcontextprotocol/protocolVersion": version,
      "io.modelcontextprotocol/clientCapabilities": { extensions: { "io.modelcontextprotocol/tasks": {} } },
    };
    const body = JSON.stringify({ jsonrpc: "2.0", id: 1, method, params: { taskId, inputResponses, _meta } });
    const headers = { "MCP-Protocol-Version": version, "Mcp-Method": method, "Mcp-Name": taskId };
    await send("POST", `http://${this.address("mcp")}/mcp`, token, body, headers);
  }

  /** Creates a task, and returns its id once it is in that state. */
  async addTask(token, tool, args, state) {
    const id = await this.createTask(token, tool, args);
    await eventually(async () => assert.equal((await this.api(`tasks/${id}`)).state, state));
    return id;
  }

  async end(child, signal = "SIGKILL") {
    if (child.kill(signal)) await once(child, "exit", { signal: AbortSignal.timeout(PATIENCE_MS) });
  }

  async stop() {
    await Promise.all(this.#children.map((child) => this.end(child)));
    rmSync(this.#directory, { recursive: true, force: true });
  }
}
