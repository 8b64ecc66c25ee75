// Checks requests against GitHub's OpenAPI description, and builds replies that conform to it.
import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import Ajv from "ajv";
import { forgesFolder } from "./gitea.mjs";

let spec;
const ajv = new Ajv({ strict: false, validateFormats: false, validateSchema: false });

function load() {
  spec = JSON.parse(readFileSync(join(forgesFolder, "github.json"), "utf8"), (key, value) => {
    // Ajv takes `nullable` only beside `type`.
    if (value?.nullable === true && !value.type) {
      return { anyOf: [{ ...value, nullable: undefined }, { type: "null" }] };
    }
    return key === "discriminator" ? undefined : value;
  });
  ajv.addSchema({ components: { schemas: spec.components.schemas } }, "github");
}

const resolved = (it) =>
  it.$ref
    ? resolved(
        it.$ref
          .split("/")
          .slice(1)
          .reduce((at, key) => at[key], spec),
      )
    : it;

const validators = new Map();

function assertValid(schema, value, what) {
  const json = JSON.stringify(schema).replaceAll('"#/', '"github#/');
  if (!validators.has(json)) validators.set(json, ajv.compile(JSON.parse(json)));
  const validate = validators.get(json);
  assert.ok(validate(value), `${what}: ${ajv.errorsText(validate.errors)}`);
}

/** `value`, with every required member that it lacks. A member that the schema lacks is an error. */
function completed(reference, value, path) {
  const schema = resolved(reference);
  if (value === null || (value === undefined && schema.nullable)) return null;
  if (schema.allOf) {
    const parts = schema.allOf.map(resolved);
    const [properties, required] = [
      Object.assign({}, ...parts.map((it) => it.properties)),
      parts.flatMap((it) => it.required ?? []),
    ];
    return completed({ type: "object", properties, required }, value, path);
  }
  const choices = (schema.oneOf ?? schema.anyOf)?.map(resolved);
  if (choices)
    return completed(choices.find((it) => it.type === typeof value) ?? choices[0], value, path);
  if (schema.type === "array")
    return (value ?? []).map((item) => completed(schema.items, item, path));
  if (schema.type !== "object" || !schema.properties) {
    return (
      value ?? schema.enum?.[0] ?? { string: "", boolean: false, object: {} }[schema.type] ?? 0
    );
  }
  const keys = new Set([...(schema.required ?? []), ...Object.keys(value ?? {})]);
  const member = (key) => {
    assert.ok(schema.properties[key], `GitHub's API has no ${path}.${key}`);
    return [key, completed(schema.properties[key], value?.[key], `${path}.${key}`)];
  };
  return Object.fromEntries([...keys].map(member));
}

/** Checks a request to `route`, a path of the description. Returns a function that builds its reply. */
export function checkRequest(method, route, query, body) {
  if (!spec) load();
  const [what, operation] = [`${method} ${route}`, spec.paths[route]?.[method.toLowerCase()]];
  assert.ok(operation, `GitHub's API has no ${what}`);
  for (const [name, text] of query) {
    const parameter = operation.parameters
      .map(resolved)
      .find((it) => it.name === name && it.in === "query");
    assert.ok(parameter, `${what} takes no ${name}`);
    assertValid(
      parameter.schema,
      parameter.schema.type === "integer" ? Number(text) : text,
      `${what} ${name}`,
    );
  }
  if (operation.requestBody) {
    const { schema } = operation.requestBody.content["application/json"];
    for (const key of Object.keys(body))
      assert.ok(schema.properties[key], `${what} takes no ${key}`);
    assertValid(schema, body, what);
  }
  return (status, value) => {
    assert.ok(operation.responses[status], `${what} never answers ${status}`);
    const schema = resolved(operation.responses[status]).content?.["application/json"].schema;
    if (!schema) return "";
    const reply = completed(schema, value, what);
    assertValid(schema, reply, `The reply to ${what}`);
    return JSON.stringify(reply);
  };
}
