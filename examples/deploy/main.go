// Deploy applies or deletes the objects in manifest files, and prints a line for each.
// A folder stands for the .yaml, .yml and .json files in it, and "-" for standard input.
//
//	go run ./examples/deploy [-dry-run] [-delete] FILE|FOLDER|- ...
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"

	"github.com/kube/kube"
)

func main() {
	log.SetFlags(0)
	dryRun := flag.Bool("dry-run", false, "have the server check everything, and change nothing")
	remove := flag.Bool("delete", false, "delete the objects")
	flag.Parse()
	objects, err := readAll(flag.Args(), os.Stdin)
	if err != nil {
		log.Fatal(err)
	}
	c, err := kube.Connect()
	if err != nil {
		log.Fatal(err)
	}
	defer c.Close()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	if err := deploy(ctx, c, objects, *dryRun, *remove, os.Stdout); err != nil {
		log.Fatal(err)
	}
}

func deploy(ctx context.Context, c *kube.Client, objects []kube.Object, dryRun, remove bool, out io.Writer) error {
	var opts []kube.Option
	note := ""
	if dryRun {
		opts, note = append(opts, kube.DryRun()), " (dry run)"
	}
	report := func(obj kube.Object, outcome string) {
		_, _ = fmt.Fprintf(out, "%s/%s %s%s\n", strings.ToLower(obj.GetString("kind")), obj.Meta().Name, outcome, note)
	}
	if remove {
		if err := c.DeleteManifest(ctx, objects, opts...); err != nil {
			return err
		}
		for _, obj := range objects {
			report(obj, "deleted")
		}
		return nil
	}
	results, err := c.ApplyManifest(ctx, "deploy", objects, opts...)
	for i, result := range results {
		switch {
		case result != nil:
			report(objects[i], "applied")
		case errors.Is(err, kube.ErrNotChecked):
			report(objects[i], "not checked")
		default:
			report(objects[i], "not applied")
		}
	}
	return err
}

// readAll reads every file before anything is sent, so that a mistake in one changes nothing.
func readAll(args []string, stdin io.Reader) (objects []kube.Object, err error) {
	for _, arg := range args {
		for _, path := range filesIn(arg) {
			found, err := read(path, stdin)
			if err != nil {
				return nil, fmt.Errorf("%s: %w", path, err)
			}
			objects = append(objects, found...)
		}
	}
	if len(objects) == 0 {
		return nil, errors.New(`no objects; name files, folders, or "-" for standard input`)
	}
	return objects, nil
}

// filesIn returns the manifests in a folder. Any other path stands for itself.
func filesIn(path string) (files []string) {
	entries, err := os.ReadDir(path)
	if err != nil {
		return []string{path}
	}
	for _, entry := range entries {
		if !entry.IsDir() && slices.Contains([]string{".yaml", ".yml", ".json"}, strings.ToLower(filepath.Ext(entry.Name()))) {
			files = append(files, filepath.Join(path, entry.Name()))
		}
	}
	return files
}

func read(path string, stdin io.Reader) (_ []kube.Object, err error) {
	var data []byte
	if path == "-" {
		data, err = io.ReadAll(stdin)
	} else {
		data, err = os.ReadFile(path)
	}
	if err != nil {
		return nil, err
	}
	return kube.ParseManifest(data)
}
