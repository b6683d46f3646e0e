// What follows from an app's summary.

export const isBusy = (app) => ["Pending", "Running", "Terminating"].includes(app.operation);

export const needsAttention = (app) =>
  ["Degraded", "Missing"].includes(app.health) ||
  ["Failed", "Error"].includes(app.operation) ||
  Boolean(app.awaitingApproval) ||
  app.conditions.some(({ type }) => type.endsWith("Error") || type === "LongWaitWarning");
