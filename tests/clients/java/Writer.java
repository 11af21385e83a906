import io.lettuce.core.ClientOptions;
import io.lettuce.core.RedisClient;
import io.lettuce.core.RedisCommandExecutionException;
import io.lettuce.core.RedisException;
import io.lettuce.core.RedisURI;
import io.lettuce.core.SslOptions;
import io.lettuce.core.api.sync.RedisSetCommands;
import io.lettuce.core.cluster.ClusterClientOptions;
import io.lettuce.core.cluster.RedisClusterClient;
import java.io.File;

/** Writer ROUTE KEY: Lettuce adds one number after another to a set. */
final class Writer {
    private static RedisURI.Builder secured(RedisURI.Builder uri, String passwordVariable) {
        return uri.withSsl(true).withPassword(System.getenv(passwordVariable).toCharArray());
    }

    private static RedisSetCommands<String, String> connect(String route) {
        var tls = SslOptions.builder().trustManager(new File(System.getenv("REDIS_CA"))).build();
        var uri = secured(RedisURI.builder(), "REDIS_PASSWORD");
        if (route.equals("cluster")) {
            var cluster = RedisClusterClient.create(uri.withHost("r").build());
            cluster.setOptions(ClusterClientOptions.builder().sslOptions(tls).build());
            return cluster.connect().sync();
        }
        if (route.equals("sentinel")) {
            uri.withSentinel(secured(RedisURI.Builder.redis("r-sentinel", 26379), "SENTINEL_PASSWORD").build());
            uri.withSentinelMasterId(System.getenv("SENTINEL_GROUP"));
        } else {
            uri.withHost("r-primary");
        }
        var client = RedisClient.create(uri.build());
        client.setOptions(ClientOptions.builder().sslOptions(tls).build());
        return client.connect().sync();
    }

    private static void report(String kind, Object detail) {
        System.out.println(System.currentTimeMillis() + " " + kind + " " + detail);
    }

    public static void main(String[] arguments) throws InterruptedException {
        var client = connect(arguments[0]);
        for (long number = 0; ; number++) {
            try {
                client.sadd(arguments[1], Long.toString(number));
                report("ok", number);
            } catch (RedisException error) {
                report(error instanceof RedisCommandExecutionException ? "reply" : "error", error);
            }
            Thread.sleep(10);
        }
    }
}
