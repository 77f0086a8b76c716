// Quickstart starts a throwaway control plane, and then applies, lists, patches,
// watches and deletes a ConfigMap.
package main

import (
	"context"
	"crypto/rand"
	"flag"
	"fmt"
	"io"
	"log"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/kube/kube"
	"github.com/kube/kube/internal/controlplane"
)

// ConfigMap declares the fields that this program uses.
type ConfigMap struct {
	Metadata kube.ObjectMeta   `json:"metadata"`
	Data     map[string]string `json:"data,omitzero"`
}

func main() {
	myCluster := flag.Bool("my-cluster", false, "use the cluster and namespace of your kubeconfig, in place of a throwaway one")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	if err := run(ctx, *myCluster, os.Stdout); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, myCluster bool, out io.Writer) error {
	var kubeconfigs []string // if it stays empty, the user's kubeconfig is read
	if !myCluster {
		plane, err := controlplane.Start(ctx, os.Stderr, controlplane.Options{})
		if err != nil {
			return err
		}
		defer plane.Stop()
		kubeconfigs = []string{plane.Kubeconfig}
	}
	config, err := kube.LoadKubeconfig("", kubeconfigs...)
	if err != nil {
		return err
	}
	c, err := kube.NewClient(config)
	if err != nil {
		return err
	}
	defer c.Close()
	return tour(ctx, c, log.New(out, "", 0))
}

func tour(ctx context.Context, c *kube.Client, out *log.Logger) error {
	version, err := c.ServerVersion(ctx)
	if err != nil {
		return err
	}
	out.Println("connected to Kubernetes", version.GitVersion)

	name := "quickstart-" + strings.ToLower(rand.Text()[:8])
	maps := kube.For[ConfigMap](c, kube.ConfigMaps).WithName(name)
	applied, err := maps.Apply(ctx, "quickstart", ConfigMap{Data: map[string]string{"greeting": "hello"}})
	if err != nil {
		return err
	}
	defer func() { _ = maps.Delete(context.WithoutCancel(ctx), name) }() // in case the tour ends early
	out.Println("applied", name, applied.Data)

	listed, err := maps.List(ctx)
	if err != nil {
		return err
	}
	out.Println("listed", len(listed), "ConfigMap")

	// Each event prompts the next change.
	for event, err := range maps.Watch(ctx, nil) {
		if err != nil {
			return err
		}
		out.Println("  watch:", event.Type, event.Object.Data)
		switch event.Type {
		case kube.Added:
			out.Println("patching")
			_, err = maps.Patch(ctx, name, kube.MergePatch(ConfigMap{Data: map[string]string{"to": "world"}}))
		case kube.Modified:
			out.Println("deleting")
			err = maps.Delete(ctx, name)
		case kube.Deleted:
			return nil
		}
		if err != nil {
			return fmt.Errorf("after %s: %w", event.Type, err)
		}
	}
	return nil
}
