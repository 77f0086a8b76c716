package kube_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"os"
	"strings"
	"time"

	"github.com/kube/kube"
)

func ExampleResource_Exec() {
	c, err := kube.Connect()
	if err != nil {
		log.Fatal(err)
	}
	defer c.Close()

	pods := kube.For[kube.Object](c, kube.Pods)
	err = pods.Exec(context.Background(), "db-0", []string{"psql", "--set", "ON_ERROR_STOP=1"}, &kube.StreamOptions{
		Stdin:  strings.NewReader("SELECT count(*) FROM orders;"),
		Stdout: os.Stdout,
		Stderr: os.Stderr,
	})
	var exit *kube.ExitError
	if errors.As(err, &exit) {
		fmt.Println("psql exited with", exit.Code)
	} else if err != nil {
		log.Fatal(err) // the query may or may not have run
	}
}

func ExampleResource_Attach() {
	c, err := kube.Connect()
	if err != nil {
		log.Fatal(err)
	}
	defer c.Close()

	sizes := make(chan kube.TerminalSize, 1)
	sizes <- kube.TerminalSize{Width: 120, Height: 40}
	err = kube.For[kube.Object](c, kube.Pods).Attach(context.Background(), "console", &kube.StreamOptions{
		Stdin: os.Stdin, KeepStdinOpen: true, Stdout: os.Stdout, TTY: true, Resize: sizes,
	})
	if err != nil {
		log.Fatal(err)
	}
}

// An HTTP client whose requests all go to one port of a pod.
func ExampleResource_Dial() {
	c, err := kube.Connect()
	if err != nil {
		log.Fatal(err)
	}
	defer c.Close()

	pods := kube.For[kube.Object](c, kube.Pods)
	web := &http.Client{Transport: &http.Transport{
		DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) { return pods.Dial(ctx, "web", 8080) },
	}}
	resp, err := web.Get("http://web/healthz")
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = resp.Body.Close() }()
	fmt.Println(resp.Status)
}

// Forward a local port to a pod, as kubectl port-forward does.
func ExampleResource_Dial_forward() {
	c, err := kube.Connect()
	if err != nil {
		log.Fatal(err)
	}
	defer c.Close()

	forward := func(local net.Conn) error {
		defer func() { _ = local.Close() }()
		remote, err := kube.For[kube.Object](c, kube.Pods).Dial(context.Background(), "db-0", 5432)
		if err != nil {
			return err
		}
		defer func() { _ = remote.Close() }()
		// There is no half-close, so the end of either direction ends both.
		ended := make(chan error, 2)
		pipe := func(to, from net.Conn) {
			_, err := io.Copy(to, from)
			ended <- err
		}
		go pipe(remote, local)
		go pipe(local, remote)
		return <-ended
	}

	listener, err := net.Listen("tcp", "127.0.0.1:5432")
	if err != nil {
		log.Fatal(err)
	}
	for {
		local, err := listener.Accept()
		if err != nil {
			log.Fatal(err)
		}
		go func() {
			if err := forward(local); err != nil {
				log.Print(err)
			}
		}()
	}
}

func ExampleResource_Logs() {
	c, err := kube.Connect()
	if err != nil {
		log.Fatal(err)
	}
	defer c.Close()

	lines, err := kube.For[kube.Object](c, kube.Pods).Logs(context.Background(), "web", &kube.LogOptions{
		Since: time.Now().Add(-time.Hour), Timestamps: true, LimitBytes: 1 << 20,
	})
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = lines.Close() }()
	if _, err := io.Copy(os.Stdout, lines); err != nil {
		log.Fatal(err)
	}
}
