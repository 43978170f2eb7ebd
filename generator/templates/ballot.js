"use strict";

const round = document.body.dataset.round;
const storageKey = `evallab-ballot-${round}`;
const pairs = [...document.querySelectorAll(".pair")];
const screens = [...pairs, document.getElementById("end")];
const choiceButtons = [...document.querySelectorAll("[data-choice]")];
const element = (id) => document.getElementById(id);

let state = saved() ?? blank();

function blank() {
  const bytes = [...crypto.getRandomValues(new Uint8Array(6))];
  const voter = bytes.map((byte) => byte.toString(16).padStart(2, "0")).join("");
  return { voter, at: 0, choices: {}, screen: 0 };
}

function saved() {
  try {
    return JSON.parse(localStorage.getItem(storageKey));
  } catch {
    return null;
  }
}

function save() {
  try {
    localStorage.setItem(storageKey, JSON.stringify(state));
  } catch {
    element("unsaved").hidden = false;
  }
}

const answered = () => Object.keys(state.choices).length;
const firstUnanswered = () => pairs.findIndex((_, index) => !state.choices[index + 1]);
// An answer moves on to the next pair, so with none on this screen it is the last one before it.
const toTakeBack = () => pairs.findLastIndex((_, at) => at <= state.screen && state.choices[at + 1]);

function draw() {
  const choice = state.choices[state.screen + 1];
  const atEnd = state.screen === pairs.length;
  const open = pairs.length - answered();
  screens.forEach((screen, index) => (screen.hidden = index !== state.screen));
  screens[state.screen].dataset.answer = choice ?? "";
  for (const button of choiceButtons) {
    button.disabled = atEnd;
    button.setAttribute("aria-pressed", button.dataset.choice === choice);
  }
  element("previous").disabled = state.screen === 0;
  element("next").disabled = atEnd;
  element("take-back").disabled = toTakeBack() < 0;
  element("download").disabled = element("hand-in").disabled = !answered();
  element("skipped").hidden = !open;
  element("progress").value = answered();
  element("status").textContent = `${answered()} of ${pairs.length} answered`;
  element("remaining").textContent = open
    ? `Unanswered: ${open} of ${pairs.length}. A ballot may leave pairs out.`
    : "Every pair is answered.";
}

function go(screen) {
  state.screen = Math.min(Math.max(screen, 0), pairs.length);
  save();
  draw();
  screens[state.screen].querySelector("h2").focus({ preventScroll: true });
  scrollTo(0, 0);
}

function takeBack() {
  if (toTakeBack() < 0) return;
  state.screen = toTakeBack();
  choose();
}

// No choice removes the pair's answer.
function choose(choice) {
  if (state.screen === pairs.length) return;
  if (state.choices[state.screen + 1] !== choice) {
    // The latest ballot stands, even if the clock was set back in between.
    state.at = Math.max(Date.now(), state.at + 1);
  }
  if (choice) state.choices[state.screen + 1] = choice;
  else delete state.choices[state.screen + 1];
  go(state.screen + (choice ? 1 : 0));
}

function download() {
  if (!answered()) return;
  const { voter, choices } = state;
  const ballot = { format: 1, round, voter, at: new Date(state.at).toISOString(), choices };
  const text = `${JSON.stringify(ballot, null, 2)}\n`;
  const link = document.createElement("a");
  link.href = URL.createObjectURL(new Blob([text], { type: "application/json" }));
  link.download = `ballot-${round}-${voter}.json`;
  link.click();
}

function startAsAnother() {
  if (answered() && !confirm("Clear these answers? Download them first if they should count.")) return;
  state = blank();
  go(0);
}

const keys = new Map([
  ["1", () => choose("left")],
  ["2", () => choose("right")],
  ["t", () => choose("tie")],
  ["backspace", takeBack],
  ["arrowleft", () => go(state.screen - 1)],
  ["arrowright", () => go(state.screen + 1)],
  ["d", download],
]);

addEventListener("keydown", (event) => {
  const action = keys.get(event.key.toLowerCase());
  if (!action || event.ctrlKey || event.metaKey || event.altKey) return;
  event.preventDefault();
  // A key held down would answer pairs that were never seen.
  if (!event.repeat) action();
});

// The same page in another tab.
addEventListener("storage", (event) => {
  if (event.key !== storageKey) return;
  state = { ...(saved() ?? state), screen: state.screen };
  draw();
});

for (const button of choiceButtons) {
  button.onclick = (event) => event.detail > 1 || choose(button.dataset.choice);
}
element("previous").onclick = () => go(state.screen - 1);
element("next").onclick = () => go(state.screen + 1);
element("take-back").onclick = (event) => event.detail > 1 || takeBack();
element("skipped").onclick = () => go(firstUnanswered());
element("download").onclick = element("hand-in").onclick = download;
element("new-voter").onclick = startAsAnother;
go(state.screen);
