// All text reaches the page through textContent, so none of it is ever read as HTML.

const $ = (selector) => document.querySelector(selector);

// The address names the chat, so a reload or a second tab shows the same one.
if (!location.hash) history.replaceState(null, "", `#${crypto.randomUUID()}`);
addEventListener("hashchange", () => location.reload());
const chat = `chats/${encodeURIComponent(location.hash.slice(1))}`;

let answering = null;
let draft = {};

function element(tag, textContent, className = "") {
  return Object.assign(document.createElement(tag), { textContent, className });
}

async function request(method, path, body) {
  try {
    const headers = { "Content-Type": "application/json" };
    const response = await fetch(`${chat}/${path}`, { method, headers, body: JSON.stringify(body) });
    if (!response.ok) {
      const { detail } = await response.json();
      throw new Error(detail[0].msg ?? detail);
    }
    $("#error").textContent = "";
    return true;
  } catch (error) {
    $("#error").textContent = error.message;
    return false;
  }
}

function queued({ id, value }) {
  const item = element("li", "");
  const button = element("button", "Delete");
  button.onclick = () => request("DELETE", `messages/${encodeURIComponent(id)}`);
  item.append(element("span", value), button);
  return item;
}

function showDraft() {
  $("#draft").hidden = $("#interrupt").disabled = answering === null;
  $("#draft").textContent = draft.answers === answering ? draft.text : "";
  $("main").scrollTop = $("main").scrollHeight;
}

const events = new EventSource(`${chat}/events`);

events.addEventListener("state", ({ data }) => {
  const state = JSON.parse(data);
  answering = state.answering;
  $("#lines").replaceChildren(...state.lines.map(({ role, text }) => element("li", text, role)));
  $("#pending").replaceChildren(...state.pending.map(queued));
  $("#connection").textContent = "Live";
  $("#send").disabled = false;
  showDraft();
});

events.addEventListener("token", ({ data }) => {
  const { value, turn, attempt } = JSON.parse(data);
  // A reply that is retried begins again, so the words of its earlier attempt are dropped.
  if (turn !== draft.turn || attempt > draft.attempt) draft = { turn, attempt, answers: value.answers, text: "" };
  if (attempt === draft.attempt) draft.text += value.text;
  showDraft();
});

events.onerror = () => {
  const gaveUp = events.readyState === EventSource.CLOSED;
  $("#connection").textContent = gaveUp ? "Can't open this chat. Check its address." : "Reconnecting…";
};

$("form").onsubmit = async (event) => {
  event.preventDefault();
  const text = $("#text").value;
  $("#text").value = "";
  if (!(await request("POST", "messages", { text }))) $("#text").value ||= text;
};

$("#interrupt").onclick = () => request("POST", "interrupt");
