// writer ROUTE KEY [reconnect]: go-redis adds one number after another to a set.
// With reconnect, it opens a new connection for each.
package main

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"log"
	"os"
	"time"

	"github.com/redis/go-redis/v9"
)

func connect(route string, roots *x509.CertPool) redis.UniversalClient {
	password, config := os.Getenv("REDIS_PASSWORD"), &tls.Config{RootCAs: roots}
	switch route {
	case "cluster":
		return redis.NewClusterClient(&redis.ClusterOptions{Addrs: []string{"r:6379"}, Password: password, TLSConfig: config})
	case "sentinel":
		return redis.NewFailoverClient(&redis.FailoverOptions{
			SentinelAddrs: []string{"r-sentinel:26379"}, SentinelPassword: os.Getenv("SENTINEL_PASSWORD"),
			MasterName: os.Getenv("SENTINEL_GROUP"), Password: password, TLSConfig: config,
		})
	default:
		return redis.NewClient(&redis.Options{Addr: "r-primary:6379", Password: password, TLSConfig: config})
	}
}

func main() {
	route, key, reconnects := os.Args[1], os.Args[2], len(os.Args) > 3
	roots := x509.NewCertPool()
	if pem, err := os.ReadFile(os.Getenv("REDIS_CA")); err != nil || !roots.AppendCertsFromPEM(pem) {
		log.Fatal("no certificate in REDIS_CA: ", err)
	}
	client := connect(route, roots)
	for number := 0; ; number++ {
		var reply redis.Error
		switch err := client.SAdd(context.Background(), key, number).Err(); {
		case err == nil:
			fmt.Println(time.Now().UnixMilli(), "ok", number)
		case errors.As(err, &reply):
			fmt.Println(time.Now().UnixMilli(), "reply", err)
		default:
			fmt.Println(time.Now().UnixMilli(), "error", err)
		}
		if reconnects {
			client.Close()
			client = connect(route, roots)
		}
		time.Sleep(10 * time.Millisecond)
	}
}
