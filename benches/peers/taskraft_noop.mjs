// Taskraft's TypeScript library, with one tool that returns at once.
import { Worker } from 'taskraft';

const worker = new Worker({ slots: 1024 });
worker.tool('noop', { mode: 'task' }, async () => 'ok');
await worker.run();
