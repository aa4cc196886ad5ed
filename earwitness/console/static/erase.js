import { attempt, byId, request, setText } from "./page.js";
import "./shell.js";

const { kind, text } = byId("what").elements;

function tell(outcome) {
  setText(byId("outcome"), outcome);
  byId("outcome").hidden = !outcome;
}

byId("what").addEventListener("submit", (event) => {
  event.preventDefault();
  setText(byId("scope"), kind.value === "caller" ? "every call from" : "the stream");
  setText(byId("target"), text.value);
  byId("erase").showModal();
});

byId("confirm-erase").addEventListener("click", async () => {
  let outcome = "";
  byId("ask-erase").disabled = true;
  tell("Erasing…");
  await attempt(async () => {
    const response = await request("/api/erasures", "POST", JSON.stringify({ [kind.value]: text.value.trim() }));
    outcome = (await response.json()).summary;
  });
  tell(outcome);
  byId("ask-erase").disabled = false;
});

// An incident's page, which is gone once its stream is erased, leaves the outcome here.
tell(sessionStorage.erased ?? "");
sessionStorage.removeItem("erased");
