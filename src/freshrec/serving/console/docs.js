// Starts Swagger UI on the OpenAPI document, with the console's key if there is one.
import { storedKey } from "./api.js";

const field = document.getElementById("key");
field.value = storedKey() ?? "";
document.documentElement.classList.toggle("dark-mode", matchMedia("(prefers-color-scheme: dark)").matches);

function withKey(request) {
  if (field.value.trim()) request.headers.Authorization = `Bearer ${field.value.trim()}`;
  return request;
}

// Swagger UI fills a JSON parameter with a made-up value, which the server refuses. As text, it starts empty.
const asText = (_, value) =>
  value?.in === "query" && value.content
    ? { name: value.name, in: value.in, description: value.description, schema: { type: "string" } }
    : value;

const spec = JSON.parse(await (await fetch("docs/openapi.json")).text(), asText);
SwaggerUIBundle({
  spec: { ...spec, servers: [{ url: new URL(".", location.href).href.slice(0, -1) }] },
  dom_id: "#reference",
  requestInterceptor: withKey,
  deepLinking: true,
  tryItOutEnabled: true,
  validatorUrl: null,
  defaultModelsExpandDepth: 0,
});
