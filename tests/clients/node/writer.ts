// writer.js ROUTE KEY: ioredis adds one number after another to a set.
import { setTimeout } from "node:timers/promises";
import { Cluster, Redis } from "ioredis";
import { options, report, reportError } from "./common.js";

function connect(route: string): Redis | Cluster {
  switch (route) {
    case "cluster":
      // By default it dials an address, which the certificate does not name.
      return new Cluster([{ host: "r" }], { redisOptions: options, dnsLookup: (name, done) => done(null, name) });
    case "sentinel":
      return new Redis({
        ...options,
        name: process.env.SENTINEL_GROUP,
        sentinels: [{ host: "r-sentinel", port: 26379 }],
        sentinelPassword: process.env.SENTINEL_PASSWORD,
        enableTLSForSentinelMode: true,
        sentinelTLS: options.tls,
      });
    default:
      return new Redis({ ...options, host: "r-primary" });
  }
}

const [route, key] = process.argv.slice(2);
const client = connect(route);
for (let number = 0; ; number++) {
  await client.sadd(key, number).then(() => report("ok", number), reportError);
  await setTimeout(10);
}
