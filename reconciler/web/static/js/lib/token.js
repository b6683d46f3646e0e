// The bearer token. It lasts as long as the dashboard has a tab open, and a new tab gets it from the others.

const NAME = "lockstep-token";
const tabs = new BroadcastChannel(NAME);

/** Fires "change". */
export const tokenEvents = new EventTarget();

export const token = () => sessionStorage.getItem(NAME) ?? "";

export function setToken(value) {
  if (value) sessionStorage.setItem(NAME, value);
  else sessionStorage.removeItem(NAME);
}

export function signOut() {
  tabs.postMessage({ signOut: true });
  change("");
}

export function askOtherTabs() {
  tabs.postMessage({ ask: true });
}

function change(value) {
  setToken(value);
  tokenEvents.dispatchEvent(new Event("change"));
}

tabs.onmessage = ({ data }) => {
  if (data.ask && token()) tabs.postMessage({ token: token() });
  if (data.token && !token()) change(data.token);
  if (data.signOut) change("");
};
