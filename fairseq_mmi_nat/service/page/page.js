const SUGGESTIONS = 3;
// The names that a term has in `Reply.parts`, by the kind of system. The first one present counts.
const TERMS = { forward: ["ar_forward", "forward"], backward: ["ar_backward", "gain", "backward"] };
const OTHER_PARTS = { lm: "language model" };
// Bars span at least these nats, so that they keep their scale while λ moves.
const LOWEST = -20;
const HIGHEST = 10;

const $ = (id) => document.getElementById(id);
let key = ""; // kept in memory only
let model;
let turns = [];
let isAnswered = true;
let blanks = null; // the placeholders of the reply that is being edited
let latest = new AbortController();

async function call(path, body, signal) {
  const headers = { "Content-Type": "application/json" };
  if (key) headers.Authorization = `Bearer ${key}`;
  const request = { method: body ? "POST" : "GET", headers, body: JSON.stringify(body), signal };
  const response = await fetch(path, request).catch(() => {
    throw new Error("The server does not answer.");
  });
  if (response.status === 401) {
    $("unlock").hidden = false;
    $("key").focus();
    throw new Error(key ? "That key is wrong." : "");
  }
  const answer = await response.json().catch(() => null);
  if (response.ok && answer) return answer;
  throw new Error(answer?.error?.message ?? `The server answered with ${response.status}.`);
}

function element(tag, text, className = "") {
  return Object.assign(document.createElement(tag), { textContent: text, className });
}

const signed = (value, digits = 1) => `${value < 0 ? "−" : "+"}${Math.abs(value).toFixed(digits)}`;
const termOf = (reply, term) => TERMS[term].map((name) => reply.parts[name]).find(Number.isFinite);

function highlighted({ text, placeholders }) {
  if (!placeholders.length) return [text];
  const escaped = placeholders.map((blank) => blank.replace(/[.*+?^${}()|[\]\\]/g, "\\$&"));
  const pieces = text.split(new RegExp(`(${escaped.join("|")})`));
  return pieces.map((piece, place) => (place % 2 ? element("mark", piece) : piece));
}

function card(reply, share) {
  const button = $("suggestion").content.firstElementChild.cloneNode(true);
  button.querySelector(".text").append(...highlighted(reply));
  button.style.setProperty("--zero", `${share(0)}%`);
  for (const term of Object.keys(TERMS)) {
    const value = termOf(reply, term);
    button.querySelector(`.${term} .value`).textContent = value === undefined ? "–" : signed(value);
    const { style } = button.querySelector(`.${term} .bar`);
    style.left = `${share(Math.min(value ?? 0, 0))}%`;
    style.right = `${100 - share(Math.max(value ?? 0, 0))}%`;
  }
  const rest = Object.entries(OTHER_PARTS)
    .map(([name, label]) => [label, reply.parts[name]])
    .concat([["score", reply.score, 2]])
    .filter(([, value]) => Number.isFinite(value))
    .map(([label, value, digits]) => `${label} ${signed(value, digits)}`);
  if (reply.placeholders.length) rest.push("fill in before sending");
  button.querySelector(".rest").textContent = rest.join(" · ");
  button.addEventListener("click", () => pick(reply));
  return button;
}

function show(replies, note) {
  const values = replies.flatMap((reply) => Object.keys(TERMS).map((x) => termOf(reply, x) ?? 0));
  const low = Math.min(LOWEST, ...values);
  const high = Math.max(HIGHEST, ...values);
  const share = (value) => (100 * (value - low)) / (high - low);
  const cards = replies.map((reply) => card(reply, share));
  const focused = [...$("suggestions").children].indexOf(document.activeElement);
  $("suggestions").replaceChildren(...cards);
  // A removed button loses the focus, and an answer may come after the keyboard has moved on.
  if (focused >= 0) (cards[focused] ?? $("text")).focus();
  $("note").textContent = note;
}

function noteOn(answer, plain) {
  if (answer.reason) return `No suggestion: ${answer.reason}.`;
  const rival = plain?.replies[0]?.text;
  return `Terms are in nats, before weighting.${rival ? `\nBest at λ = 0: “${rival}”` : ""}`;
}

// Each call cancels the one before, so an old answer never replaces a newer one.
async function suggest() {
  latest.abort();
  const { signal } = (latest = new AbortController());
  $("problem").textContent = "";
  if (isAnswered) return show([], "Send a message, and three replies to it appear here.");
  const body = { turns: turns.slice(-1 - model.context_turns), sampling: false, temperature: 1 };
  const ask = (weight, flags) => {
    const weights = model.lambda ? { [model.lambda.flag]: weight } : {};
    return call("api/replies", { ...body, ...weights, ...flags }, signal);
  };
  try {
    const weight = model.lambda ? $("lambda").valueAsNumber : 0;
    const answer = await ask(weight, { nbest: SUGGESTIONS, varied: true });
    const plain = weight ? await ask(0, { nbest: 1 }) : null;
    if (!signal.aborted) show(answer.replies, noteOn(answer, plain));
  } catch (error) {
    if (signal.aborted) return;
    show([], "");
    $("problem").textContent = error.message;
  }
}

function add(text, isReply) {
  turns.push(text);
  isAnswered = isReply;
  const bubble = Object.assign(element("p", text, isReply ? "sent" : "received"), { dir: "auto" });
  $("turns").append(bubble);
  $("turns").scrollTop = $("turns").scrollHeight;
  show([], ""); // the last turn's suggestions must not be picked for this one
  suggest();
}

// The box holds either the next message or, given its placeholders, a reply to finish.
function compose(placeholders = null, text = "") {
  blanks = placeholders;
  $("prompt").textContent = blanks ? "Fill in the blanks of your reply" : "A message that you received";
  $("cancel").hidden = !blanks;
  $("text").value = text;
  $("text").focus();
  selectBlank();
}

function selectBlank() {
  const { value } = $("text");
  const left = (blanks ?? []).filter((blank) => value.includes(blank));
  const [first] = left.sort((one, other) => value.indexOf(one) - value.indexOf(other));
  if (first) $("text").setSelectionRange(value.indexOf(first), value.indexOf(first) + first.length);
  return first;
}

function pick(reply) {
  if (reply.placeholders.length) return compose(reply.placeholders, reply.text);
  add(reply.text, true);
  compose(null, blanks ? "" : $("text").value);
}

async function start() {
  try {
    [model] = (await call("v1/models")).data;
  } catch (error) {
    $("problem").textContent = error.message;
    return;
  }
  const reads = model.context_turns ? `${model.context_turns + 1} messages` : "message";
  $("about").textContent = `${model.id} · reads the last ${reads}`;
  $("unlock").hidden = true;
  document.querySelector("main").hidden = false;
  $("weighing").hidden = !model.lambda;
  $("lambda").value = model.lambda?.value ?? 0;
  compose();
  showWeight();
  suggest();
}

function showWeight() {
  $("lambda-value").textContent = $("lambda").valueAsNumber.toFixed(2);
}

let pause;
function weigh() {
  showWeight();
  // A drag asks a few times a second, and not at every pixel.
  pause ??= setTimeout(() => {
    pause = undefined;
    suggest();
  }, 100);
}

$("lambda").addEventListener("input", weigh);
$("cancel").addEventListener("click", () => compose());
$("text").addEventListener("keydown", (event) => {
  if (event.key === "Escape" && blanks) compose();
});
$("composer").addEventListener("submit", (event) => {
  event.preventDefault();
  $("text").focus();
  const text = $("text").value.trim();
  if (!text || selectBlank()) return;
  add(text, Boolean(blanks));
  compose();
});
$("reset").addEventListener("click", () => {
  turns = [];
  isAnswered = true;
  $("turns").replaceChildren();
  compose();
  suggest();
});
$("unlock").addEventListener("submit", (event) => {
  event.preventDefault();
  key = $("key").value.trim();
  start();
});
start();
