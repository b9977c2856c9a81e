// Says what went wrong in a person's words. The API's own are often meant for a programmer.

const BY_CODE = {
  unauthorized: "Your sign-in has ended. Sign in again.",
  session_paused: "A call in this session waits for a decision. Decide it, then send this again.",
  session_busy: "This session is busy with another turn. Send this again when that has ended.",
  session_archived: "This session is archived. Unarchive it to go on.",
  agent_changed: "The agent has changed since this turn began, so it cannot go on as it was.",
  no_vectors: "This server cannot search by meaning. Search by words.",
  missing_extra: "The server lacks a package that this needs. Ask whoever runs it.",
};
const BY_MESSAGE = [
  [/has no pending/, "This call no longer waits. Someone else may have decided it."],
  [/does not have the arguments/, "The call has changed since you read it. Read it again."],
  [/is at version \d+, not/, "Someone has changed this since you opened it. Look at it again."],
  [/^Several documents come/, "Several documents have this name. Use Replace on the right one."],
];
// A sentence that names an argument, a call or a command.
const FOR_PROGRAMMERS = /\w=|\w\(\)|pip install/;

export function explain(status, problem) {
  if (!status) return "The server cannot be reached. Check your connection, and try again.";
  if (!problem?.message) return `The server is not answering properly (${status}). Try again.`;
  const { code, message } = problem;
  if (code === "document" && /password/.test(message))
    return "This file is locked with a password. Save a copy without one, and upload that.";
  const known = BY_CODE[code] ?? BY_MESSAGE.find(([pattern]) => pattern.test(message))?.[1];
  const [first, ...advice] = message.split(/(?<=\.) (?=[A-Z])/);
  return known ?? [first, ...advice.filter((said) => !FOR_PROGRAMMERS.test(said))].join(" ");
}
