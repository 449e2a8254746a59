// Works on JSON token by token. It never parses the text, so numbers keep every digit, and truncated JSON can still
// be shown.

import { h } from "./dom.js";

/** @import { Children } from "./dom.js" */

/** Longer text is shown plain, because an element for each token would make the page slow. */
const MAX_HIGHLIGHTED_LENGTH = 64 * 1024;
const MAX_INDENT = 24;
const TOKEN = /"(?:[^"\\]|\\.)*"?|\{\s*\}|\[\s*\]|[{}[\],:]|[^ \t\r\n{}[\],:"]+/gs;

/** @param {string} text @returns {Children} */
export function highlightJson(text, { isOneLine = false } = {}) {
  if (text.length > MAX_HIGHLIGHTED_LENGTH) return [text];
  let depth = 0;
  const newLine = () => (isOneLine ? " " : `\n${"  ".repeat(Math.max(0, Math.min(depth, MAX_INDENT)))}`);
  return [...(text.match(TOKEN) ?? [])].map((token, index, tokens) => {
    switch (token) {
      case "{":
      case "[":
        depth++;
        return token + newLine();
      case "}":
      case "]":
        depth--;
        return newLine() + token;
      case ",":
        return token + newLine();
      case ":":
        return ": ";
      default:
        if (token.startsWith('"')) return h(tokens[index + 1] === ":" ? "span.json-key" : "span.json-text", {}, token);
        return /^[{[]/.test(token) ? token : h("span.json-literal", {}, token);
    }
  });
}

/**
 * Turns the value of each member with this name and depth into a string, so that a parser leaves its text alone.
 * For the name "a" and the depth 1, `{"a":[1.50]}` becomes `{"a":"[1.50]"}`.
 * @param {string} text
 * @param {string} name
 * @param {number} memberDepth How many objects and arrays are around the member.
 */
export function quoteMembers(text, name, memberDepth) {
  const key = JSON.stringify(name);
  let quoted = "";
  let copiedUpTo = 0;
  let depth = 0;
  let previous = "";
  let isInValue = false;
  for (const { 0: token, index } of text.matchAll(TOKEN)) {
    if (depth === memberDepth && token === ":" && previous === key) {
      quoted += text.slice(copiedUpTo, index + 1);
      copiedUpTo = index + 1;
      isInValue = true;
    } else if (depth === memberDepth && isInValue && (token === "," || token === "}")) {
      quoted += JSON.stringify(text.slice(copiedUpTo, index));
      copiedUpTo = index;
      isInValue = false;
    }
    if (token === "{" || token === "[") depth++;
    if (token === "}" || token === "]") depth--;
    previous = token;
  }
  return quoted + text.slice(copiedUpTo);
}
