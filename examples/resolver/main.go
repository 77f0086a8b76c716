// Resolver prints the ready addresses of a Service whenever they change. It needs
// permission to list and watch EndpointSlices.
//
//	go run ./examples/resolver -service web -port http
package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"net"
	"os"
	"os/signal"
	"slices"
	"strconv"
	"syscall"

	"github.com/kube/kube"
)

type endpointSlice struct {
	Endpoints []struct {
		Addresses  []string
		Conditions struct{ Ready *bool } // nil means ready
	}
	Ports []struct {
		Name string
		Port int
	}
}

func main() {
	service, port := flag.String("service", "kubernetes", "a Service in the current namespace"), flag.String("port", "https", "the name of its port")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	c, err := kube.Connect()
	if err == nil {
		err = resolve(ctx, c, *service, *port, func(addresses []string) { fmt.Println(addresses) })
	}
	if ctx.Err() == nil {
		log.Fatal(err)
	}
}

// resolve publishes whole snapshots of the cache. So it reports nothing before the
// first sync, keeps its result through an outage, and never shows half a relist.
func resolve(ctx context.Context, c *kube.Client, service, port string, publish func([]string)) error {
	cache := kube.NewCache(kube.For[endpointSlice](c, kube.EndpointSlices).WithLabel("kubernetes.io/service-name", service), nil)
	ended := make(chan error, 1)
	go func() { ended <- cache.Run(ctx) }()
	if cache.WaitSynced(ctx) != nil {
		return <-ended
	}
	var last []string
	for first := true; ; first = false {
		all, changed := cache.Snapshot()
		if now := readyAddresses(all, port); first || !slices.Equal(now, last) {
			last = now
			publish(now)
		}
		select {
		case <-changed:
		case err := <-ended:
			return err
		}
	}
}

// readyAddresses returns each address once, even while an address is moving
// between slices and so is in both.
func readyAddresses(all []endpointSlice, port string) (addresses []string) {
	for _, slice := range all {
		for _, p := range slice.Ports {
			for _, e := range slice.Endpoints {
				ready := e.Conditions.Ready == nil || *e.Conditions.Ready
				if ready && p.Name == port && len(e.Addresses) > 0 {
					addresses = append(addresses, net.JoinHostPort(e.Addresses[0], strconv.Itoa(p.Port)))
				}
			}
		}
	}
	slices.Sort(addresses)
	return slices.Compact(addresses)
}
