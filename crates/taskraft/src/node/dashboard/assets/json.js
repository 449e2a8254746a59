// Indents and highlights JSON token by token. It never parses the text, so numbers keep every digit, and truncated
// JSON can still be shown.

import { h } from "./dom.js";

/** @import { Children } from "./dom.js" */

/** Longer text is shown plain, because an element for each token would make the page slow. */
const MAX_HIGHLIGHTED_LENGTH = 64 * 1024;
const MAX_INDENT = 24;
const TOKEN = /"(?:[^"\\]|\\.)*"?|\{\s*\}|\[\s*\]|[{}[\],:]|[^ \t\r\n{}[\],:"]+/gs;

/** @param {string} text @returns {Children} */
export function highlightJson(text) {
  if (text.length > MAX_HIGHLIGHTED_LENGTH) return [text];
  let depth = 0;
  const newLine = () => `\n${"  ".repeat(Math.max(0, Math.min(depth, MAX_INDENT)))}`;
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
