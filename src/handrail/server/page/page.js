// What comes from the user or the model is only ever set as text.

const byId = (id) => document.getElementById(id);
const KINDS = ["schema", "choice", "regex", "grammar"];
const cards = new Set();
let running = null;

function element(tag, className, text) {
  return Object.assign(document.createElement(tag), { className, textContent: text });
}

const isRunKey = (event) => event.key === "Enter" && (event.ctrlKey || event.metaKey);
const grade = (chance) => (chance >= 0.8 ? "sure" : chance >= 0.5 ? "unsure" : "doubtful");
const nameOf = (token) =>
  token.bytes.length ? JSON.stringify(new TextDecoder().decode(Uint8Array.from(token.bytes))) : "(end)";
const lineFor = (token) => `${Math.exp(token.logprob).toFixed(3)} ${String(token.id).padStart(6)} ${nameOf(token)}`;

function showTip(token, anchor) {
  const lines = [`id ${token.id} ${nameOf(token)}${token.forced ? ", forced" : ""}`];
  lines.push(`All legal tokens had ${token.legal_mass.toFixed(3)}`);
  if (token.wanted) lines.push(`The model wanted ${nameOf(token.wanted)}`);
  const tip = Object.assign(byId("tip"), { hidden: false });
  tip.textContent = [...lines, "", ...token.top.map(lineFor)].join("\n");
  const box = anchor.getBoundingClientRect();
  const fitsBelow = box.bottom + tip.offsetHeight + 12 < innerHeight;
  tip.style.left = `${Math.max(4, Math.min(box.left, innerWidth - tip.offsetWidth - 20))}px`;
  tip.style.top = `${fitsBelow ? box.bottom + 6 : box.top - tip.offsetHeight - 6}px`;
}

const hideTip = () => (byId("tip").hidden = true);

class Card {
  bans = new Map();

  constructor(question) {
    this.root = byId("question").content.firstElementChild.cloneNode(true);
    const kind = KINDS.find((name) => name in question) ?? "";
    const given = question[kind] ?? "";
    this.part("id").value = question.id;
    this.part("prompt").value = question.prompt;
    this.part("kind").value = kind;
    this.part("constraint").value = kind === "schema" ? JSON.stringify(given) : [given].flat().join("\n");
    this.part("kind").onchange = () => (this.part("constraint").hidden = !this.part("kind").value);
    this.part("kind").onchange();
    this.part("remove").onclick = () => cards.delete(this) && this.root.remove();
    cards.add(this);
    byId("questions").append(this.root);
  }

  part(name) {
    return this.root.querySelector(`.${name}`);
  }

  /** The question as JSON text, or null. A schema goes as typed: parsing would round and reorder it. */
  start(number) {
    for (const name of ["answer", "fields", "error", "counts"]) this.part(name).replaceChildren();
    const [kind, typed] = [this.part("kind").value, this.part("constraint").value];
    const logit_bias = Object.fromEntries([...this.bans.keys()].map((id) => [id, -100]));
    const question = { id: number, prompt: this.part("prompt").value, logit_bias };
    if (kind && kind !== "schema") question[kind] = kind === "choice" ? typed.split("\n").filter(Boolean) : typed;
    if (kind !== "schema") return JSON.stringify(question);
    try {
      JSON.parse(typed);
      return `${JSON.stringify(question).slice(0, -1)}, "schema": ${typed}}`;
    } catch (error) {
      this.part("error").textContent = `The schema is not JSON: ${error.message}`;
      return null;
    }
  }

  add(token) {
    const look = token.forced ? "forced" : grade(Math.exp(token.logprob) / token.legal_mass);
    const span = Object.assign(element("span", `token ${look}`, token.text), { tabIndex: 0 });
    span.classList.toggle("overruled", Boolean(token.wanted));
    span.classList.toggle("blank", !token.text);
    span.onmouseenter = span.onfocus = () => showTip(token, span);
    span.onmouseleave = span.onblur = hideTip;
    span.onclick = () => this.ban(token);
    span.addEventListener("keydown", (event) => event.key === "Enter" && !isRunKey(event) && this.ban(token));
    this.part("answer").append(span);
    this.part("counts").textContent = `${this.part("answer").childElementCount} tokens`;
  }

  ban(token) {
    if (!this.bans.has(token.id)) {
      const chip = element("button", "", `Banned ${nameOf(token)} ×`);
      chip.onclick = () => {
        this.bans.delete(token.id);
        chip.remove();
        run();
      };
      this.bans.set(token.id, chip);
      this.part("bans").append(chip);
    }
    run();
  }

  finish({ usage, error, shortened, drift, confidence = {}, options = {} }) {
    this.part("error").textContent = error ?? "";
    for (const [pointer, chance] of Object.entries(confidence)) {
      const note = shortened.includes(pointer) ? " shortened" : "";
      const chip = element("span", grade(chance), `${pointer || "answer"} ${chance.toFixed(2)}${note}`);
      const listed = options[pointer] ?? [];
      chip.title = listed.map((each) => `${each.probability.toFixed(2)} ${JSON.stringify(each.value)}`).join("\n");
      this.part("fields").append(chip);
    }
    if (!usage.prompt_tokens) return;
    this.part("counts").textContent = [
      `${usage.output_tokens} tokens, ${usage.forced_tokens} forced`,
      `${usage.cached_tokens} of ${usage.prompt_tokens} cached`,
      `drift ${drift.toFixed(1)}`,
      `${(usage.prefill_seconds + usage.generate_seconds).toFixed(1)} s`,
    ].join(" · ");
  }
}

async function* eventsOf(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let rest = "", read; !(read = await reader.read()).done; ) {
    const frames = (rest + read.value).split("\n\n");
    rest = frames.pop();
    for (const frame of frames) {
      if (frame === "data: [DONE]") return;
      if (frame.startsWith("data: ")) yield JSON.parse(frame.slice(6));
    }
  }
  throw new Error("The connection broke off.");
}

async function answerAll(signal) {
  const [listed, started] = [[...cards], performance.now()];
  const questions = listed.map((card, number) => card.start(number)).filter(Boolean);
  const settings = JSON.stringify({
    text: byId("text").value.trimEnd(),
    system: byId("system").value || null,
    max_tokens: byId("budget").valueAsNumber,
    temperature: byId("temperature").valueAsNumber,
    careful: byId("careful").checked,
    ...{ stream: true, confidence: true, logprobs: 5 },
  });
  if (!questions.length) return "There is no question to ask.";
  // Not by a relative address: fetch refuses one if the page's own has a password in it.
  const response = await fetch(new URL("v1/ask", location.origin + location.pathname), {
    method: "POST",
    headers: { "content-type": "application/json", "x-handrail-page": "1" },
    body: `${settings.slice(0, -1)}, "questions": [${questions.join(", ")}]}`,
    signal,
  });
  if (!response.ok) throw new Error((await response.json()).error.message);
  let summary = "";
  for await (const event of eventsOf(response)) {
    signal.throwIfAborted();
    if (event.error) throw new Error(event.error.message);
    if (event.token) listed[event.id].add(event.token);
    if (event.answer) listed[event.id].finish(event.answer);
    if (event.usage) summary = `${event.model} wrote ${event.usage.completion_tokens} tokens`;
  }
  return `${summary} in ${((performance.now() - started) / 1000).toFixed(1)} s.`;
}

async function run() {
  running?.abort();
  const mine = (running = new AbortController());
  const say = (text, className = "") => Object.assign(byId("status"), { textContent: text, className });
  hideTip();
  say("Running…");
  byId("stop").disabled = false;
  const outcome = await answerAll(mine.signal).catch((error) => (mine.signal.aborted ? "Stopped." : error));
  if (running !== mine) return;
  say(outcome.message ?? outcome, outcome.message ? "error" : "");
  byId("stop").disabled = true;
}

const sample = JSON.parse(byId("sample").textContent);
byId("text").value = sample.text;
byId("system").value = sample.system;
for (const question of sample.questions) new Card(question);
byId("run").onclick = run;
byId("stop").onclick = () => running.abort();
byId("add").onclick = () => new Card({ id: `q${cards.size + 1}`, prompt: "", schema: { type: "string" } });
addEventListener("keydown", (event) => isRunKey(event) && run());
