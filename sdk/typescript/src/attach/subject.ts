import type { ServerContext } from '@modelcontextprotocol/server';
import { AuthenticationError } from '../errors.js';

export const ANONYMOUS = 'anonymous';
const CLIENT_PREFIX = 'client:';

/** The token's `sub`, or else its OAuth client, or else one name for everybody who has not signed in. */
export function defaultSubject(context: ServerContext): string {
  const authInfo = context.http?.authInfo;
  if (!authInfo) return ANONYMOUS;
  const sub = authInfo.extra?.sub;
  if (typeof sub !== 'string' && typeof sub !== 'number') return CLIENT_PREFIX + authInfo.clientId;
  const subject = String(sub);
  if (subject === ANONYMOUS || subject.startsWith(CLIENT_PREFIX)) {
    throw new AuthenticationError(`The subject "${subject}" is reserved, since it could name another caller`);
  }
  return subject;
}
