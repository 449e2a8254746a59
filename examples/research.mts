// A durable tool that searches several sources at once, asks for approval, waits out an embargo and publishes.
//
//   npm install ./sdk/typescript zod
//   taskraft dev &
//   node examples/research.mts &
//   taskraft call research '{"topic": "raft", "embargoSeconds": 5}'
//
// Kill this process at any point and start it again: the task goes on, and no finished search or step runs twice.
import { mkdir, writeFile } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { ToolError, Worker } from 'taskraft';
import * as z from 'zod';

const HOUR_MS = 3_600_000;
const REPORTS = process.env.REPORTS_DIR ?? join(tmpdir(), 'taskraft-reports');

// These stand in for the search services that a real tool would call.
const SOURCES: Record<string, string[]> = {
  papers: ['Raft: in search of an understandable consensus algorithm', 'Paxos made simple'],
  blogs: ['Running Raft in production', 'Why we left Paxos'],
  talks: ['Testing Raft with injected faults'],
};

const Found = z.object({ titles: z.array(z.string()) });
const Report = z.object({ findings: z.array(z.string()), path: z.string().nullable() });

const worker = new Worker({ slots: 8 });

worker.tool(
  'search',
  {
    description: 'Searches one source.',
    inputSchema: z.object({ source: z.string(), query: z.string() }),
    outputSchema: Found,
    retrySafe: true,
    concurrency: 4,
  },
  ({ source, query }) => {
    const titles = SOURCES[source];
    if (!titles) throw new ToolError(`There is no source named ${source}`);
    return { titles: titles.filter((title) => title.toLowerCase().includes(query.toLowerCase())) };
  },
);

worker.tool(
  'research',
  {
    description: 'Researches a topic, and publishes a report once you approve it.',
    inputSchema: z.object({
      topic: z.string(),
      sources: z.array(z.string()).optional(),
      embargoSeconds: z.number().min(0).default(3600),
    }),
    outputSchema: Report,
    retrySafe: true,
  },
  async ({ topic, sources, embargoSeconds }, task) => {
    // The plan is a step, so that later runs make the same calls even if the list of sources has changed.
    const plan = await task.step('plan', () => [...new Set(sources ?? Object.keys(SOURCES))]);

    const searches = await Promise.all(
      plan.map((source) => task.call<z.infer<typeof Found>>(`search ${source}`, 'search', { source, query: topic })),
    );
    const findings = searches.flatMap((search) => (search.ok ? search.value.titles : []));
    for (const search of searches) if (!search.ok) task.log(search.text, 'warning');
    task.log(`${findings.length} findings for ${task.caller.subject || 'an anonymous caller'}`);

    const question = `Publish ${findings.length} findings on ${topic}?`;
    const isApproved = await task.ask('approval', question, z.boolean(), { timeoutMs: 24 * HOUR_MS, default: false });
    if (!isApproved) return { findings, path: null };

    await task.sleep('embargo', embargoSeconds * 1000);

    const path = await task.step('publish', async () => {
      // A step that is cut off runs again, so it writes to the same file each time.
      const file = join(REPORTS, `${task.id}.md`);
      await mkdir(REPORTS, { recursive: true });
      await writeFile(file, `# ${topic}\n\n${findings.map((title) => `- ${title}\n`).join('')}`);
      return file;
    });
    task.log('published');
    return { findings, path };
  },
);

await worker.run();
