// An ApplicationSet's state in a few words.

import { count } from "../lib/format.js";
import { status } from "../parts/labels.js";

const WORDS = { UpToDate: "Up to date", Held: "Deletions held", Progressing: "Rolling out", Unknown: "No status yet" };

export const setState = ({ state }, look = "") => status(state, look, WORDS[state]);

export const tally = ({ apps, synced, healthy }) => `${count(apps, "app")}, ${synced} Synced, ${healthy} Healthy`;
