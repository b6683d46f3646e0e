// What follows from an app's summary and its hold.

import { count } from "./format.js";

export const isBusy = (app) => ["Pending", "Running", "Terminating"].includes(app.operation);

export const needsAttention = (app) =>
  ["Degraded", "Missing"].includes(app.health) ||
  ["Failed", "Error"].includes(app.operation) ||
  Boolean(app.awaitingApproval) ||
  app.conditions.some(({ type }) => type.endsWith("Error") || type === "LongWaitWarning");

export const heldDeletions = ({ deletions, unlisted }) => count(deletions.length + unlisted, "deletion");
