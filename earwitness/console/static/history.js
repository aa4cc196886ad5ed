// The date fields are in the browser's time zone, which the server does not know.
import { byId } from "./page.js";
import "./shell.js";

const form = byId("filters");
const moments = form.querySelectorAll("[data-moment]");

for (const field of moments) {
  if (!field.dataset.moment) continue;
  const moment = new Date(field.dataset.moment);
  field.value = new Date(moment - moment.getTimezoneOffset() * 60_000).toISOString().slice(0, 16);
}

form.addEventListener("formdata", ({ formData }) => {
  for (const { name, value } of moments) if (value) formData.set(name, new Date(value).toISOString());
  for (const [name, value] of [...formData]) if (!value) formData.delete(name);
});
