// A handler that returns at once, and one that first saves ten steps. Usage: restate_service.mjs PORT
import http2 from 'node:http2';
import * as restate from '@restatedev/restate-sdk';

async function tenSteps(context) {
  for (let step = 0; step < 10; step++) await context.run(String(step), () => 'xx');
  return 'ok';
}

const bench = restate.service({ name: 'Bench', handlers: { noop: async () => 'ok', tenSteps } });
http2.createServer(restate.createEndpointHandler({ services: [bench] })).listen(Number(process.argv[2]), '127.0.0.1');
