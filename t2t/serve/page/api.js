// The routes, with their fields, as the server's OpenAPI document lists them.

import { byId, element } from "./elements.js";

const [api, [first]] = await Promise.all(
  ["openapi.json", "languages"].map(async (route) => (await fetch(route)).json()));

const resolved = (schema) =>
  schema.$ref ? api.components.schemas[schema.$ref.split("/").pop()] : schema;

function typeOf(schema) {
  const { anyOf, type, items, title, enum: values, const: only } = resolved(schema);
  if (anyOf) return anyOf.map(typeOf).filter((name) => name && name !== "null").join(" or ");
  if (values) return values.join(", ");
  if (type === "array") return items ? `list of ${typeOf(items)}` : "pairs";
  return only ?? (schema.$ref ? title : type);
}

function fields(caption, schema = {}) {
  const { properties, required = [], items } = resolved(schema);
  if (items) return fields(`${caption} a list of`, items);
  if (!properties) return "";
  const rows = Object.entries(properties).map(([name, field]) => element("tr", {},
    element("th", { scope: "row" }, element("code", {}, name)),
    element("td", {}, typeOf(field), required.includes(name) ? "" : " (optional)"),
    element("td", {}, field.description ?? "")));
  return element("table", { className: "fields" }, element("caption", {}, caption), ...rows);
}

const schemaOf = (body) => Object.values(body?.content ?? {})[0]?.schema;

for (const [path, methods] of Object.entries(api.paths)) {
  for (const [method, { description, requestBody, responses }] of Object.entries(methods)) {
    const errors = Object.entries(responses).filter(([status]) => status >= 400 && status !== "422");
    byId("routes").append(element("section", {},
      element("h2", {}, element("code", {}, `${method.toUpperCase()} ${path}`)),
      element("p", {}, description ?? ""),
      fields("Takes", schemaOf(requestBody)),
      fields("Answers", schemaOf(responses[200])),
      element("p", { className: "note" },
        errors.map(([status, error]) => `${status}: ${error.description}`).join(" "))));
  }
}
const route = new URL(first ? "translate" : "predict", location.href);
const pair = first ? ` -d source=${first.code} -d target=${first.targets[0]}` : "";
byId("example").textContent = `curl ${route} -d "q=A dog runs."${pair}`;
byId("problem").textContent = "";
