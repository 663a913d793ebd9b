// Keeps a page live, sends its forms in place, and gives review its keys. Each page works without it.

const main = /** @type {HTMLElement} */ (document.querySelector("main"));
const toast = /** @type {HTMLElement} */ (document.querySelector("#toast"));
const OFFLINE = "Muster does not answer. After a local run, muster ui serves the pages.";
const asPage = { headers: { Accept: "text/html" } };

/** What the server last sent for each element, which a person's own doings do not change.
 * @type {WeakMap<Element, string>} */
const sent = new WeakMap();
let toastTimer = 0;
let requests = 0;
let acting = false;

/** @param {number} ms */
const sleep = (ms) => new Promise((wake) => setTimeout(wake, ms));

/** @param {Response} response */
const parse = async (response) => new DOMParser().parseFromString(await response.text(), "text/html");

/** @param {string} text @param {boolean} [isProblem] */
function tell(text, isProblem = false) {
  Object.assign(toast, { textContent: text, hidden: !text, className: isProblem ? "problem" : "" });
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => (toast.hidden = true), isProblem ? 10000 : 2000);
}

/** @param {Document} page */
function tellProblem(page) {
  tell(page.querySelector("#problem")?.textContent ?? "You are signed out. Reload to sign in.", true);
}

/** Swaps the sections that changed. What a person has typed, opened or focused stays so.
 * @param {Element} fresh */
function update(fresh) {
  const focused = document.activeElement;
  const sections = [...fresh.children].map((section) => {
    const old = section.id && document.getElementById(section.id);
    if (old && sent.get(old) === section.outerHTML) return old;
    sent.set(section, section.outerHTML);
    for (const twin of old ? section.querySelectorAll("details[id], form[id]") : []) {
      const before = document.getElementById(twin.id);
      if (before instanceof HTMLFormElement) twin.replaceWith(before);
      else twin.toggleAttribute("open", Boolean(before?.hasAttribute("open")));
    }
    return section;
  });
  [...main.children].filter((old) => !sections.includes(old)).forEach((old) => old.remove());
  sections.forEach((section, place) => {
    if (main.children[place] !== section) main.insertBefore(section, main.children[place] ?? null);
  });
  main.toggleAttribute("data-live", fresh.hasAttribute("data-live"));
  if (focused instanceof HTMLElement && focused.isConnected) focused.focus({ preventScroll: true });
}

/** Gives whether Muster answered. */
async function refresh() {
  const request = ++requests;
  const response = await fetch(location.href, asPage).catch(() => null);
  const page = response && response.status < 502 && (await parse(response).catch(() => null));
  if (!response || !page) return false;
  if (toast.textContent === OFFLINE) tell("");
  const fresh = page.querySelector("main");
  if (!response.ok) tellProblem(page);
  else if (fresh && request === requests) update(fresh);
  return true;
}

/** A large campaign's page takes longer to make, and so is asked for less often. */
async function stayLive() {
  for (let took = 0, misses = 0; ; ) {
    await sleep(Math.max(1000, 10 * took));
    const isSelecting = document.getSelection()?.type === "Range";
    if (!main.hasAttribute("data-live") || document.hidden || acting || isSelecting) continue;
    const began = performance.now();
    misses = (await refresh()) ? 0 : misses + 1;
    took = Math.min(1000, performance.now() - began);
    if (misses > 2) tell(OFFLINE, true);
  }
}

const cards = () => [...main.querySelectorAll("article")];

/** @param {HTMLElement | undefined} card */
function goTo(card) {
  card?.focus({ preventScroll: true });
  card?.scrollIntoView({ block: card.offsetHeight > innerHeight - 100 ? "start" : "nearest" });
}

/** @param {HTMLFormElement} form @param {HTMLButtonElement} button */
async function act(form, button) {
  const place = cards().findIndex((card) => card.contains(form));
  const later = cards().slice(place + 1).map((card) => card.id);
  const body = new URLSearchParams([...new FormData(form)].map(([name, value]) => [name, String(value)]));
  const response = await fetch(button.formAction, { ...asPage, method: "POST", body, redirect: "manual" });
  const isDone = response.type === "opaqueredirect";
  if (isDone) tell(button.dataset.done ?? "");
  else tellProblem(await parse(response));
  // A local campaign's host changes when work starts.
  for (let tries = 0; tries < 40 && !(await refresh()); tries++) await sleep(250);
  if (!isDone || place < 0) return;
  const waiting = cards().filter((card) => !card.classList.contains("decided"));
  goTo(waiting.find((card) => later.includes(card.id)) ?? waiting[0]);
}

document.addEventListener("submit", async (event) => {
  const { target: form, submitter: button } = event;
  if (!(form instanceof HTMLFormElement && button instanceof HTMLButtonElement && "done" in button.dataset)) return;
  event.preventDefault();
  if (acting || (button.dataset.confirm && !confirm(button.dataset.confirm))) return;
  acting = true;
  main.setAttribute("aria-busy", "true");
  await act(form, button).catch(() => tell("Muster did not answer. Reload to see whether it was done.", true));
  main.removeAttribute("aria-busy");
  acting = false;
});

document.addEventListener("keydown", (event) => {
  const { target, key } = event;
  if (!(target instanceof HTMLElement)) return;
  const card = target.closest("article");
  if (target instanceof HTMLTextAreaElement) {
    if (key === "Escape") goTo(card ?? undefined);
    const next = target.nextElementSibling;
    if (key === "Enter" && (event.ctrlKey || event.metaKey) && next instanceof HTMLButtonElement) next.click();
    return;
  }
  if (target instanceof HTMLInputElement || event.ctrlKey || event.metaKey || event.altKey) return;
  if (key === "j" || key === "k") return goTo(cards()[card ? cards().indexOf(card) + (key === "j" ? 1 : -1) : 0]);
  const control = card?.querySelector(`[data-key="${CSS.escape(key)}"]`);
  if (!(control instanceof HTMLElement)) return;
  event.preventDefault();
  // A key that is held down, or a button that is off the screen, would decide what nobody has read.
  const { top, bottom } = control.getBoundingClientRect();
  if (event.repeat) return;
  if (top > innerHeight || bottom < 0) return scrollBy(0, Math.sign(top) * innerHeight * 0.8);
  if (control instanceof HTMLTextAreaElement) control.focus();
  else control.click();
});

function signInFromLink() {
  const token = new URLSearchParams(location.hash.slice(1)).get("token");
  if (!token) return;
  history.replaceState(null, "", location.pathname + location.search);
  const field = document.querySelector("#sign-in [name=token]");
  if (!(field instanceof HTMLInputElement)) return;
  field.value = token;
  field.form?.submit();
}

addEventListener("hashchange", signInFromLink);
signInFromLink();
[...main.children].forEach((section) => sent.set(section, section.outerHTML));
cards()[0]?.focus({ preventScroll: true });
stayLive();
