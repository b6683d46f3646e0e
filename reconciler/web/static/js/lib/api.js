// Requests to the API.

import { token } from "./token.js";

export class ApiError extends Error {
  constructor({ status, error }) {
    super(error);
    this.status = status; // 0 when no reply came
  }
}

/** Fires "unauthorized", with the reason as its detail. */
export const apiEvents = new EventTarget();

export const UNREACHABLE = { status: 0, error: "Lockstep does not answer" };

export function appPath({ namespace, name, isSet }, part = "", query = {}) {
  const kind = isSet ? "applicationsets" : "applications";
  return `${kind}/${encodeURIComponent(name)}${part && `/${part}`}?${new URLSearchParams({ namespace, ...query })}`;
}

export function failure(problem) {
  if (problem.status === 401) apiEvents.dispatchEvent(new CustomEvent("unauthorized", { detail: problem.error }));
  return new ApiError(problem);
}

/** The reply, once its headers are in. A `body` makes it a POST. Throws ApiError. */
export async function open(path, { body, signal }) {
  const headers = token() ? { Authorization: `Bearer ${token()}` } : {};
  const post = body && {
    method: "POST",
    body: JSON.stringify(body),
    headers: { ...headers, "Content-Type": "application/json" },
  };
  const reply = await fetch(`api/v1/${path}`, { headers, signal, ...post }).catch(() => null);
  if (!reply) throw failure(UNREACHABLE);
  if (reply.ok) return reply;
  const problem = await reply.json().catch(() => null);
  throw failure({ status: reply.status, error: problem?.error ?? `the server answered HTTP ${reply.status}` });
}

export async function request(path, options = {}) {
  const reply = await open(path, options);
  return reply.json().catch(() => Promise.reject(failure(UNREACHABLE)));
}
