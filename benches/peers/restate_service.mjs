// One handler that returns at once. Usage: restate_service.mjs PORT
import http2 from 'node:http2';
import * as restate from '@restatedev/restate-sdk';

const bench = restate.service({ name: 'Bench', handlers: { noop: async () => 'ok' } });
http2.createServer(restate.createEndpointHandler({ services: [bench] })).listen(Number(process.argv[2]), '127.0.0.1');
