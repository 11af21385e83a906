// The connection settings and the output format that the Node.js clients share.
import { readFileSync } from "node:fs";

export const options = { password: process.env.REDIS_PASSWORD, tls: { ca: readFileSync(process.env.REDIS_CA ?? "") } };

export function report(kind: string, detail: unknown): void {
  console.log(`${Date.now()} ${kind} ${detail}`);
}

export function reportError(error: Error): void {
  report(error.name === "ReplyError" ? "reply" : "error", error);
}
