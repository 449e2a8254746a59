// Turns the schema of a form question into fields, and what was entered into the JSON text of an answer.
// The node passes an answer on unchecked, so the fields carry the schema's limits for the browser to enforce.

import { h } from "./dom.js";
import { muted } from "./widgets.js";

/** @import { Attributes, View } from "./dom.js" */

/** A tool wrote it, so any member may be missing or have the wrong type. @typedef {Record<string, any>} Schema */
/** @typedef {{value: unknown, label: string}} Choice */
/**
 * `toJson` gets the control's values that are not empty.
 * @typedef {{view: View, toJson: (values: string[]) => string}} Control
 */

const YES_OR_NO = [
  { value: true, label: "Yes" },
  { value: false, label: "No" },
];
const INPUT_TYPES = new Map([
  ["email", "email"],
  ["uri", "url"],
  ["date", "date"],
]);
const JSON_NUMBER = /^-?(0|[1-9]\d*)(\.\d+)?([eE][+-]?\d+)?$/;
const JSON_INTEGER = /^-?(0|[1-9]\d*)$/;

/** @param {unknown} value */
export const asText = (value) => (typeof value === "string" ? value : "");

/** @param {unknown} value */
const asNumber = (value) => (typeof value === "number" ? value : null);

/** @param {unknown} value @returns {any[]} */
const asList = (value) => (Array.isArray(value) ? value : []);

/** @param {Schema} schema @returns {Choice[]} */
function choicesOf(schema) {
  if (schema.type === "boolean") return YES_OR_NO;
  /** @type {(value: unknown, title: unknown) => Choice} */
  const choice = (value, title) => ({ value, label: asText(title) || asText(value) || JSON.stringify(value) });
  const constants = asList(schema.oneOf ?? schema.anyOf).filter((option) => option?.const !== undefined);
  if (constants.length > 0) return constants.map((option) => choice(option.const, option.title));
  return asList(schema.enum).map((value, index) => choice(value, asList(schema.enumNames)[index]));
}

/** @param {Choice[]} choices @param {unknown[]} chosen */
function options(choices, chosen) {
  return choices.map(({ value, label }, index) =>
    h("option", { value: String(index), selected: chosen.includes(value) }, label),
  );
}

/** @param {Schema} schema @param {Attributes} attributes @param {Choice[]} choices @returns {Control} */
function oneChoice(schema, attributes, choices) {
  // The empty option comes first, so that nothing is approved unless the operator or the tool's default says so.
  const view = h("select", attributes, h("option", { value: "" }, "Choose…"), options(choices, [schema.default]));
  return { view, toJson: ([index]) => JSON.stringify(choices[Number(index)].value) };
}

/** @param {Schema} schema @param {Attributes} attributes @param {Choice[]} choices @returns {Control} */
function manyChoices(schema, attributes, choices) {
  const least = asNumber(schema.minItems) ?? 0;
  const most = asNumber(schema.maxItems) ?? choices.length;
  const onchange = (/** @type {{target: HTMLSelectElement}} */ { target }) => {
    const { length } = target.selectedOptions;
    const fits = length === 0 || (length >= least && length <= most);
    target.setCustomValidity(fits ? "" : `Choose from ${least} to ${most} of these.`);
  };
  const limits = { multiple: true, required: attributes.required && least > 0, onchange };
  const view = h("select", { ...attributes, ...limits }, options(choices, asList(schema.default)));
  return { view, toJson: (indexes) => JSON.stringify(indexes.map((index) => choices[Number(index)].value)) };
}

/** @param {Schema} schema @param {Attributes} attributes @returns {Control} */
function numberInput(schema, attributes) {
  const isInteger = schema.type === "integer";
  const minimum = asNumber(schema.minimum);
  // The browser counts steps from `min`, so an integer's must be whole.
  const min = isInteger && minimum !== null ? Math.ceil(minimum) : minimum;
  const limits = { min, max: asNumber(schema.maximum), step: isInteger ? 1 : "any" };
  const view = h("input", { ...attributes, type: "number", ...limits, value: String(asNumber(schema.default) ?? "") });
  // What is JSON already is sent as typed, so that it keeps every digit. The browser also accepts "007" and ".5".
  const valid = isInteger ? JSON_INTEGER : JSON_NUMBER;
  return { view, toJson: ([typed]) => (valid.test(typed) ? typed : JSON.stringify(Number(typed))) };
}

/** @param {Schema} schema @param {Attributes} attributes @returns {Control} */
function textInput(schema, attributes) {
  const view = h("input", {
    ...attributes,
    type: INPUT_TYPES.get(schema.format) ?? "text",
    minlength: asNumber(schema.minLength),
    maxlength: asNumber(schema.maxLength),
    placeholder: schema.format === "date-time" && "2030-01-31T09:00:00Z",
    value: asText(schema.default),
  });
  return { view, toJson: ([typed]) => JSON.stringify(typed) };
}

/** For a type that MCP's forms do not have. @param {Attributes} attributes @returns {Control} */
function jsonInput(attributes) {
  const oninput = (/** @type {{target: HTMLInputElement}} */ { target }) => {
    try {
      JSON.parse(target.value || "null");
      target.setCustomValidity("");
    } catch {
      target.setCustomValidity("Enter a JSON value.");
    }
  };
  return { view: h("input", { ...attributes, placeholder: "JSON", oninput }), toJson: ([typed]) => typed };
}

/** @param {Schema} schema @param {Attributes} attributes @returns {Control} */
function control(schema, attributes) {
  // An optional field often has a type such as ["string", "null"].
  const type = asList(schema.type).find((name) => name !== "null") ?? schema.type;
  const typed = { ...schema, type };
  const choices = choicesOf(type === "array" ? (schema.items ?? {}) : typed);
  if (choices.length > 0) return (type === "array" ? manyChoices : oneChoice)(typed, attributes, choices);
  if (type === "number" || type === "integer") return numberInput(typed, attributes);
  return type === "string" ? textInput(typed, attributes) : jsonInput(attributes);
}

/**
 * @param {Schema} schema
 * @returns {{fields: View[], read: (form: HTMLFormElement) => string}}
 */
export function formOf(schema) {
  const fields = Object.entries(schema.properties ?? {}).map(([name, given], index) => {
    const property = given ?? {};
    const required = asList(schema.required).includes(name);
    // A control's name becomes a property of its form, so the tool must not choose it.
    const controlName = `field-${index}`;
    const { view, toJson } = control(property, { name: controlName, required, autocomplete: "off" });
    const title = h("span", {}, asText(property.title) || name, !required && muted(" (optional)"));
    const description = asText(property.description);
    const read = (/** @type {FormData} */ data) => {
      const values = data.getAll(controlName).map(String).filter(Boolean);
      return values.length > 0 || required ? [`${JSON.stringify(name)}:${toJson(values)}`] : [];
    };
    return { view: h("label", {}, title, view, description && h("small.muted", {}, description)), read };
  });
  const read = (/** @type {HTMLFormElement} */ form) => {
    const data = new FormData(form);
    return `{${fields.flatMap((field) => field.read(data)).join(",")}}`;
  };
  return { fields: fields.map((field) => field.view), read };
}
