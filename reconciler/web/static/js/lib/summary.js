// What follows from an app's summary and its hold.

import { count } from "./format.js";

export const isBusy = (app) => ["Pending", "Running", "Terminating"].includes(app.operation);

export const hasFailed = (app) => ["Failed", "Error"].includes(app.operation);

const HARMLESS = ["OrphanedResourceWarning", "ExcludedResourceWarning"];

// Progressing counts, since a workload whose Pods keep crashing may never be anything else.
const isSettled = (app) => app.sync === "Synced" && ["Healthy", "Suspended"].includes(app.health);

/** A sync or a deletion under way gets the benefit of the doubt, until it has a LongWaitWarning. */
export const needsAttention = (app) =>
  (isBusy(app) || app.deleting ? app.health === "Degraded" : !isSettled(app)) ||
  hasFailed(app) ||
  Boolean(app.awaitingApproval) ||
  app.conditions.some(({ type }) => !HARMLESS.includes(type));

export const heldDeletions = ({ deletions, unlisted }) => count(deletions.length + unlisted, "deletion");
