// What a worker offers.

import type { Entry, JsonText, Kind, Listing, Start } from './protocol.js';
import type { Task } from './task.js';

export const DEFAULT_STOP_GRACE_MS = 1000;

/** Serves one request, and returns the method's whole result. */
export type Handler = (params: Record<string, unknown>, task: Task, start: Start) => Promise<JsonText>;

export interface Item {
  /** A tool's or a prompt's name, a resource's URI, or a template. */
  name: string;
  listing: Listing;
  handlers: Partial<Record<Entry, Handler>>;
  stopGraceMs?: number;
}

/** The members that MCP lets every tool, prompt and resource have. */
export interface Description {
  title?: string;
  description?: string;
  icons?: object[];
  _meta?: Record<string, unknown>;
}

export function describedBy({ title, description, icons, _meta }: Description): Description {
  return { title, description, icons, _meta };
}

export class Catalog {
  readonly #items = new Map<string, Item>();

  add(item: Item): void {
    this.#items.set(`${item.listing.kind} ${item.name}`, item);
  }

  remove(kind: Kind, name: string): boolean {
    return this.#items.delete(`${kind} ${name}`);
  }

  find(kind: Kind, name: string): Item | undefined {
    return this.#items.get(`${kind} ${name}`);
  }

  listings(): Listing[] {
    return Array.from(this.#items.values(), (item) => item.listing);
  }
}
