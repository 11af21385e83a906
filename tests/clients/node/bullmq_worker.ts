// bullmq_worker.js [NUMBER]: waits for jobs, or adds one.
import { Queue, Worker } from "bullmq";
import { options, report, reportError } from "./common.js";

const connection = { ...options, host: "r-primary" };
const [number] = process.argv.slice(2);
if (number) {
  const queue = new Queue<string>("jobs", { connection });
  await queue.add("job", number);
  await queue.close();
} else {
  new Worker<string>("jobs", async (job) => report("ok", job.data), { connection }).on("error", reportError);
}
