// Saves the overview of a cluster whose load rises past its slots and falls again.

import { setTimeout as sleep } from "node:timers/promises";

import { checkLayout, launch, shows, visit } from "./browser.mjs";
import { Cluster } from "./cluster.mjs";

const LOAD_SECONDS = 120;
const TOOLS = ["build_report", "crawl_site", "run_tests", "transcode"];

/** The load in tasks per second: a slow wave with one burst. */
function rateAt(second) {
  return Math.round(7 + 2 * Math.sin(second / 7) + 2 * Math.random() + 8 * Math.exp(-(((second - 65) / 11) ** 2)));
}

async function load(cluster, token) {
  for (let second = 0, made = 0; second < LOAD_SECONDS; second++) {
    for (let rate = rateAt(second), left = rate; left > 0; left--, made++) {
      const error = made % 47 === 0 ? "The upstream service answered 502" : undefined;
      const args = { ms: Math.round(900 + 2600 * Math.random() ** 2), error };
      await Promise.all([cluster.createTask(token, TOOLS[made % TOOLS.length], args), sleep(1000 / rate)]);
    }
  }
}

const cluster = new Cluster({ firstPort: 9660, size: 3, isSecured: true });
const browser = await launch();
try {
  await cluster.ready();
  const token = await cluster.addTenant("acme");
  await Promise.all([1, 2, 3].map(() => cluster.addScriptedWorker(TOOLS, "--slots=7")));
  const loading = load(cluster, token);
  await sleep((LOAD_SECONDS - 5) * 1000);
  await visit(browser, cluster, { viewport: { width: 1280, height: 741 }, deviceScaleFactor: 1.25 }, async (page) => {
    await shows(page.locator("main"), "The cluster is healthy", /Median \d/, "answered 502");
    await page.screenshot({ path: process.argv[2] });
    await checkLayout(page, "busy-overview");
  });
  await loading;
} finally {
  await Promise.all([cluster.stop(), browser.close()]);
}
