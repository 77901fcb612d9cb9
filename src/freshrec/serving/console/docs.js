// Draws the OpenAPI document.
import { el, fill, table } from "./view.js";

const spec = await (await fetch("docs/openapi.json")).json();

function typeOf(schema = {}) {
  if (schema.$ref) return schema.$ref.split("/").pop();
  if (schema.anyOf) return schema.anyOf.map(typeOf).join(" or ");
  return schema.items ? `list of ${typeOf(schema.items)}` : [schema.type ?? "any"].flat().join(" or ");
}

const prose = (text = "") => text.split("`").map((part, place) => (place % 2 ? el("code", "", part) : part));
const schemaOf = (holder) => holder?.schema ?? holder?.content?.["application/json"]?.schema;
const row = (name, schema, required, text) => [el("code", "", name), typeOf(schema), required ? "required" : "", prose(text)];

function properties(schema) {
  const rows = Object.entries(schema.properties ?? {});
  return rows.map(([name, each]) => row(name, each, schema.required?.includes(name), each.description));
}

function section(title, ...content) {
  return el("details", "card span-12", el("summary", "", ...title), ...content);
}

function operation(path, method, { summary, security, parameters = [], requestBody, responses }) {
  const body = schemaOf(requestBody);
  const inputs = parameters.map((each) => row(each.name, schemaOf(each), each.required, each.description));
  if (body) inputs.push(...(body.properties ? properties(body) : [row("body", body, true, requestBody.description)]));
  const answers = Object.entries(responses).map(([code, each]) => [
    code,
    schemaOf(each) ? typeOf(schemaOf(each)) : "",
    each.description,
  ]);
  const scope = el("span", "chip", security ? `${security[0].key[0]} key` : "no key");
  return section(
    [el("span", "pill good", method.toUpperCase()), el("code", "", path), el("span", "hint", prose(summary)), scope],
    inputs.length > 0 && table(["Input", "Type", "", "Meaning"], inputs),
    table(["Status", "Body", "Meaning"], answers),
  );
}

fill(
  "reference",
  Object.entries(spec.paths).flatMap(([path, methods]) =>
    Object.entries(methods).map(([method, described]) => operation(path, method, described)),
  ),
  Object.entries(spec.components.schemas).map(([name, schema]) =>
    section([el("span", "pill", "type"), el("code", "", name)], table(["Field", "Type", "", ""], properties(schema))),
  ),
);
